package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// groupOrders put first what most needs attention.
var groupOrders = map[string]func(a, b api.Group) int{
	"fullness": api.FullestFirst,
	"name":     func(a, b api.Group) int { return cmp.Compare(a.Name, b.Name) },
	"bytes":    descending(func(g api.Group) int64 { return g.Bytes }),
	"keys":     descending(func(g api.Group) int64 { return g.Keys }),
	"growth":   descending(func(g api.Group) int64 { return g.GrowthBytes }),
	"written":  descending(func(g api.Group) int64 { return int64(g.WrittenBytes) }),
	"refusals": descending(func(g api.Group) int64 { return int64(g.Rejected + g.Warned) }),
	"history":  descending(api.Group.History),
}

func descending(figure func(api.Group) int64) func(a, b api.Group) int {
	return func(a, b api.Group) int { return cmp.Compare(figure(b), figure(a)) }
}

// listFlags choose and order the groups that usage and scan print.
type listFlags struct {
	sort, state, mode, search string
	limit                     int
}

func addListFlags(cmd *cobra.Command, moreOrders ...string) *listFlags {
	f := &listFlags{}
	addChoice(cmd, &f.sort, "sort", "", "order of the groups (default fullness; name for a whole list in JSON)",
		append([]string{"fullness", "name", "bytes", "keys"}, moreOrders...)...)
	addChoice(cmd, &f.state, "state", "", "only groups in this state", string(enforce.OK), string(enforce.Warning), string(enforce.Exceeded))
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
	search := strings.ToLower(f.search)
	groups = slices.DeleteFunc(slices.Clone(groups), func(g api.Group) bool {
		return f.state != "" && g.State != f.state || f.mode != "" && g.Mode != f.mode || !strings.Contains(strings.ToLower(g.Name), search)
	})
	order := "fullness"
	if format.json() && f.limit == 0 {
		order = "name"
	}
	slices.SortStableFunc(groups, groupOrders[cmp.Or(f.sort, order)])
	if f.limit > 0 {
		groups = groups[:min(f.limit, len(groups))]
	}
	return groups
}

// writeGroups prints groups, which were chosen from a list of total.
func writeGroups(w io.Writer, groups []api.Group, total int) {
	if len(groups) == 0 {
		fmt.Fprintf(w, "No groups to show, of %d.\n", total)
		return
	}
	t := newTable("GROUP", "MODE", "STATE", ">SIZE", ">MAX BYTES", "", ">KEYS", ">MAX KEYS", "",
		">RESERVE USED", ">HISTORY", ">WRITTEN", ">REFUSED", ">WARNED", "BY", ">PACED", ">FULL IN")
	for _, g := range groups {
		t.add(g.Name, g.Mode, stateOf(g),
			size(g.Bytes), ifSet(g.MaxBytes, size), bar(api.Fraction(g.Bytes, g.MaxBytes)),
			number(g.Keys), ifSet(g.MaxKeys, number), bar(api.Fraction(g.Keys, g.MaxKeys)),
			ifAny(g.ReserveUsedBytes, size), ifSet(g.HistoryBytes, size), ifAny(g.WrittenBytes, size),
			ifAny(g.Rejected, number), ifAny(g.Warned, number), strings.Join(slices.Sorted(maps.Keys(g.ByLimit)), ","),
			ifAny(g.Paced, number), ifSet(g.SecondsUntilFull, roughly))
	}
	t.write(w)
	if len(groups) < total {
		fmt.Fprintf(w, "(%d of %d groups)\n", len(groups), total)
	}
}

// stateOf does not call a group ok that the brake holds back.
func stateOf(g api.Group) string {
	switch {
	case !g.Heavy:
		return g.State
	case g.State == string(enforce.OK):
		return "heavy"
	}
	return g.State + ",heavy"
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
