package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// groupOrders put first what most needs attention.
var groupOrders = map[string]func(a, b api.Group) int{
	"attention": api.TroubledFirst,
	"fullness":  api.FullestFirst,
	"name":      func(a, b api.Group) int { return cmp.Compare(a.Name, b.Name) },
	"bytes":     descending(func(g api.Group) int64 { return g.Bytes }),
	"keys":      descending(func(g api.Group) int64 { return g.Keys }),
	"growth":    descending(func(g api.Group) int64 { return g.GrowthBytes }),
	"refusals":  descending(func(g api.Group) int64 { return int64(g.Rejected + g.Warned) }),
	"history":   descending(api.Group.History),
	"requests":  descending(func(g api.Group) float64 { return g.Load.PerSecond.Requests }),
	"sent":      descending(func(g api.Group) float64 { return g.Load.PerSecond.SentBytes }),
	"watchers":  descending(func(g api.Group) int64 { return g.Load.Watchers }),
	"read":      descending(func(g api.Group) float64 { return g.Load.PerSecond.ReadBytes }),
	"waiting":   descending(func(g api.Group) int { return g.Load.Queued() }),
}

func descending[N cmp.Ordered](figure func(api.Group) N) func(a, b api.Group) int {
	return func(a, b api.Group) int { return cmp.Compare(figure(b), figure(a)) }
}

// listFlags choose and order the groups that usage and scan print.
type listFlags struct {
	sort, state, mode, search string
	limit                     int
	period                    bool // the figures of a period were asked for
}

func addListFlags(cmd *cobra.Command, moreOrders ...string) *listFlags {
	f := &listFlags{}
	addChoice(cmd, &f.sort, "sort", "", "order of the groups (default attention; name for a whole list in JSON)",
		append([]string{"attention", "fullness", "name", "bytes", "keys"}, moreOrders...)...)
	addChoice(cmd, &f.state, "state", "", "only groups in this state; ok, warning and exceeded go by size and keys alone",
		string(enforce.OK), string(enforce.Warning), string(enforce.Exceeded), "refused", "warned", "heavy", "waiting")
	addChoice(cmd, &f.mode, "mode", "", "only groups in this mode", "warn", "hard")
	cmd.Flags().StringVar(&f.search, "search", "", "only groups whose name contains this `text`")
	cmd.Flags().IntVarP(&f.limit, "limit", "n", 0, "list at most this many groups")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if f.limit < 0 {
			return errors.New("--limit cannot be negative")
		}
		return nil
	}
	return f
}

func (f *listFlags) apply(groups []api.Group, format *output) []api.Group {
	typed, escaped := strings.ToLower(f.search), strings.ToLower(keyspace.Escape([]byte(f.search)))
	groups = slices.DeleteFunc(slices.Clone(groups), func(g api.Group) bool {
		name := strings.ToLower(g.Name)
		found := strings.Contains(name, typed) || strings.Contains(name, escaped)
		return !found || f.state != "" && !inState(g, f.state) || f.mode != "" && g.Mode != f.mode
	})
	order := "attention"
	if format.json() && f.limit == 0 {
		order = "name"
	}
	compare := groupOrders[cmp.Or(f.sort, order)]
	if f.sort == "written" {
		compare = descending(f.written)
	}
	slices.SortStableFunc(groups, compare)
	if f.limit > 0 {
		groups = groups[:min(f.limit, len(groups))]
	}
	return groups
}

func (f *listFlags) written(g api.Group) int64 {
	if f.period {
		return int64(g.PeriodWrittenBytes)
	}
	return int64(g.WrittenBytes)
}

func (f *listFlags) showsGrowth() bool { return f.period || f.sort == "growth" }

// write prints those of the groups that the flags choose.
func (f *listFlags) write(w io.Writer, all []api.Group, format *output) {
	groups := f.apply(all, format)
	if len(groups) == 0 {
		fmt.Fprintf(w, "No groups to show, of %d.\n", len(all))
		return
	}
	if f.showsLoad() {
		writeLoads(w, groups)
	} else {
		f.writeSizes(w, groups)
	}
	if len(groups) < len(all) {
		fmt.Fprintf(w, "(%d of %d groups)\n", len(groups), len(all))
	}
}

func (f *listFlags) writeSizes(w io.Writer, groups []api.Group) {
	t := newTable("GROUP", "MODE", "STATE", ">SIZE", ">MAX BYTES", "", ">GROWTH", ">PEAK", ">KEYS", ">MAX KEYS", "",
		">MIN BYTES", ">RESERVE USED", ">HISTORY", ">WRITTEN", ">REFUSED", ">WARNED", ">PACED", ">FULL IN", "WAITING", "LAST REFUSAL")
	for _, g := range groups {
		// A column of empty cells is left out, which must not befall the one that is sorted by.
		var growth, peak string
		if f.showsGrowth() {
			growth, peak = signedSize(g.GrowthBytes), size(g.PeakBytes)
		}
		written, refused := ifAny(f.written(g), size), ifAny(g.Rejected, number)
		if f.sort == "written" || f.period {
			written = size(f.written(g))
		}
		if f.sort == "refusals" {
			refused = number(g.Rejected)
		}
		t.add(g.Name, g.Mode, stateOf(g),
			size(g.Bytes), ifSet(g.MaxBytes, size), bar(api.Fraction(g.Bytes, g.MaxBytes)), growth, peak,
			number(g.Keys), ifSet(g.MaxKeys, number), bar(api.Fraction(g.Keys, g.MaxKeys)),
			promise(g), ifAny(g.ReserveUsedBytes, size), ifSet(g.HistoryBytes, size), written, refused, ifAny(g.Warned, number),
			ifAny(g.Paced, number), ifSet(g.SecondsUntilFull, roughly), g.Load.Why(), lastRefusal(g))
	}
	t.write(w)
}

// promise shows a group's min_bytes, and whether a proxy falls short of it.
func promise(g api.Group) string {
	if g.PromisedBytes != nil && *g.PromisedBytes < g.MinBytes {
		return size(g.MinBytes) + " NOT KEPT"
	}
	return ifAny(g.MinBytes, size)
}

// stateOf does not call a group ok that is held back, or would be in hard mode.
func stateOf(g api.Group) string {
	var words []string
	switch r := g.LastRefusal; {
	case g.State != string(enforce.OK):
		words = append(words, g.State)
	case g.Heavy || r == nil || !r.Recent:
	case r.Warned:
		words = append(words, "warned")
	default:
		words = append(words, "refused")
	}
	if g.Heavy {
		words = append(words, "heavy")
	}
	if g.Load.Queued() > 0 {
		words = append(words, "waiting")
	}
	return cmp.Or(strings.Join(words, ","), g.State)
}

// inState goes by the JSON's state, and by each word that the table shows.
func inState(g api.Group, state string) bool {
	return g.State == state || slices.Contains(strings.Split(stateOf(g), ","), state)
}

func lastRefusal(g api.Group) string {
	r := g.LastRefusal
	if r == nil {
		return ""
	}
	text := roughly(r.SecondsAgo) + " ago by "
	if r.Limit == api.BrakeLimit {
		text += "the brake"
	} else if text += r.Limit; r.Group != g.Name {
		text += " of " + r.Group
	}
	if r.Warned {
		text += " (let through)"
	}
	return text
}

func signedSize(n int64) string {
	switch {
	case n > 0:
		return "+" + size(n)
	case n < 0:
		return "-" + size(-n)
	}
	return size(n)
}

func roughly(seconds int64) string {
	const minute, hour, day = 60, 3600, 86400
	switch {
	case seconds < 2*minute:
		return number(seconds) + "s"
	case seconds < 2*hour:
		return number(seconds/minute) + "m"
	case seconds < 2*day:
		return number(seconds/hour) + "h"
	}
	return number(seconds/day) + "d"
}
