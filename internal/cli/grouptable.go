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
	"fullness": api.FullestFirst,
	"name":     func(a, b api.Group) int { return cmp.Compare(a.Name, b.Name) },
	"bytes":    descending(func(g api.Group) int64 { return g.Bytes }),
	"keys":     descending(func(g api.Group) int64 { return g.Keys }),
	"growth":   descending(func(g api.Group) int64 { return g.GrowthBytes }),
	"written":  descending(func(g api.Group) int64 { return int64(g.WrittenBytes) }),
	"refusals": descending(func(g api.Group) int64 { return int64(g.Rejected + g.Warned) }),
	"history":  descending(historyOf),
}

func historyOf(g api.Group) int64 { return *cmp.Or(g.HistoryBytes, new(int64)) }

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
		">RESERVE USED", ">HISTORY", ">WRITTEN", ">REFUSED", ">WARNED", ">FULL IN")
	for _, g := range groups {
		t.add(g.Name, g.Mode, g.State,
			size(g.Bytes), ifSet(g.MaxBytes, size), bar(api.Fraction(g.Bytes, g.MaxBytes)),
			number(g.Keys), ifSet(g.MaxKeys, number), bar(api.Fraction(g.Keys, g.MaxKeys)),
			ifAny(g.ReserveUsedBytes, size), ifSet(g.HistoryBytes, size), ifAny(g.WrittenBytes, size),
			ifAny(g.Rejected, number), ifAny(g.Warned, number), ifSet(g.SecondsUntilFull, roughly))
	}
	t.write(w)
	if len(groups) < total {
		fmt.Fprintf(w, "(%d of %d groups)\n", len(groups), total)
	}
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

// writeTotals sets the live bytes beside the limits and etcd's own figures.
func writeTotals(w io.Writer, usage api.Usage) {
	amount := func(a api.Amount) string { return size(a.Bytes) + " in " + plural(a.Keys, "key") }
	fmt.Fprintf(w, "Live data:      %s, at revision %d\n", amount(usage.Total), usage.Revision)
	db := usage.Database
	if len(usage.Limits.Rules) > 0 {
		fmt.Fprintf(w, "In no group:    %s\n", amount(usage.Ungrouped))
		fmt.Fprintf(w, "Sum of limits:  %s", size(usage.Limits.Bytes))
		if db != nil && db.QuotaBytes != nil {
			fmt.Fprintf(w, ", %.0f%% of etcd's quota", 100*share(usage.Limits.Bytes, *db.QuotaBytes))
		}
		if n := usage.Limits.UnlimitedGroups; n > 0 {
			fmt.Fprintf(w, ", and %s with no byte limit", plural(n, "group"))
		}
		fmt.Fprintln(w)
	}
	if db != nil {
		fmt.Fprintf(w, "etcd database:  %s%s%s\n", size(db.Bytes),
			ifSet(db.QuotaBytes, func(n int64) string { return " of a " + size(n) + " quota" }),
			ifSet(db.InUseBytes, func(n int64) string { return ", " + size(n) + " in use" }))
		for _, alarm := range db.Alarms {
			fmt.Fprintf(w, "etcd has raised its %s alarm, and refuses every put until the cause is gone and \"etcdctl alarm disarm\" is run.\n", keyspace.Escape([]byte(alarm)))
		}
	}
	if usage.Stale {
		fmt.Fprintln(w, "The ledger is stale: etcd may be ahead of these figures.")
	}
	if usage.AllWarn {
		fmt.Fprintln(w, `Every group is in warn mode until "quotaproxy quota mode configured".`)
	}
}
