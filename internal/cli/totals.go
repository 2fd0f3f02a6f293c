package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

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
		writeDatabase(w, db)
	}
	if h := usage.History; h != nil {
		fmt.Fprintf(w, "History:        %s of old revisions, until etcd compacts them", size(h.Bytes))
		if !h.Complete {
			fmt.Fprint(w, "; any from before the proxy's scan are unattributed")
		}
		fmt.Fprintln(w)
	}
	if usage.Brake != nil {
		writeBrake(w, *usage.Brake, db != nil && slices.Contains(db.Alarms, "NOSPACE"))
	}
	if usage.Reclaim != nil {
		writeReclaim(w, usage.Reclaim)
	}
	if db != nil {
		writeTroubles(w, db)
	}
	if usage.Stale {
		fmt.Fprintln(w, "The ledger is stale: etcd may be ahead of these figures.")
	}
	for _, problem := range usage.Problems {
		fmt.Fprintln(w, problem)
	}
	for _, name := range usage.IdleOverrides {
		fmt.Fprintf(w, "The stored override %s matches no rule, and has no effect.\n", keyspace.Shorten(name))
	}
	if usage.WatchOnly {
		fmt.Fprintln(w, onlyWatching)
	} else if usage.AllWarn {
		fmt.Fprintln(w, `Every group is in warn mode until "quotaproxy quota mode configured".`)
	}
}

func writeDatabase(w io.Writer, db *api.Database) {
	fmt.Fprintf(w, "etcd database:  %s%s%s", size(db.Bytes),
		ifSet(db.QuotaBytes, func(n int64) string { return " of a " + size(n) + " quota" }),
		ifSet(db.InUseBytes, func(n int64) string { return ", " + size(n) + " in use" }))
	if len(db.Members) > 1 {
		fmt.Fprintf(w, ", on %s, the fullest of %d members", db.Member, len(db.Members))
	}
	fmt.Fprintln(w)
	if db.ReclaimableBytes > 0 {
		fmt.Fprintf(w, "Free pages:     %s, which etcd can use again; \"quotaproxy reclaim\" shrinks the file\n", size(db.ReclaimableBytes))
	}
	c := db.Contents
	if c == nil {
		return // a snapshot, or a proxy of an earlier release
	}
	fmt.Fprintf(w, "In use:         %s live, %s%s overhead, %s unexplained\n", size(c.LiveBytes),
		ifAny(c.HistoryBytes, func(n int64) string { return size(n) + " history, " }), size(c.OverheadBytes), size(c.UnexplainedBytes))
	compacted := "never"
	if db.CompactRevision > 0 {
		compacted = "to revision " + number(db.CompactRevision) + ifSet(db.CompactedSecondsAgo, func(n int64) string { return ", " + roughly(n) + " ago" })
	}
	fmt.Fprintf(w, "Compacted:      %s\n", compacted)
}

func writeBrake(w io.Writer, b api.Brake, noSpace bool) {
	fmt.Fprintf(w, "Brake:          %s; ", b.Mode)
	switch {
	case b.Problem != "":
		fmt.Fprintln(w, "NOT WORKING:", b.Problem)
	case noSpace:
		fmt.Fprintln(w, "etcd is FULL, and refuses puts itself")
	case b.Tight:
		fmt.Fprintf(w, "etcd is TIGHT, with %s of room (%s); %s\n", size(b.RoomBytes), b.Fullness, b.Advice)
	case slices.ContainsFunc(b.HeldBack, func(h api.HeldBack) bool { return h.Reason != "burst" }):
		fmt.Fprintln(w, "etcd is not tight, but its file is too short of space for some writes")
	default:
		fmt.Fprintf(w, "etcd has room, and is tight from %.4g%% in use\n", 100*b.TightAt)
	}
	const mostShown = 5
	for _, h := range b.HeldBack[:min(len(b.HeldBack), mostShown)] {
		fmt.Fprintf(w, "Held back:      writes of %s %s: %s; %s\n", h.Who, h.Fate(b.Mode == keyspace.Hard.String()), h.Cause, h.Advice)
	}
	if more := len(b.HeldBack) - mostShown; more > 0 {
		fmt.Fprintf(w, "Held back:      %d more, which -o json lists\n", more)
	}
	if len(b.Unkept) > 0 {
		fmt.Fprintf(w, "NOT KEPT:       min_bytes of %s, such as %s: %s\n", plural(len(b.Unkept), "group"), keyspace.Shorten(b.Unkept[0]), b.UnkeptCause)
	}
}

func writeTroubles(w io.Writer, db *api.Database) {
	for _, m := range db.Members {
		switch {
		case m.InUseBytes == nil:
			fmt.Fprintf(w, "Member %s has given no figures: %s\n", m.Name, m.Problem)
		case m.Old:
			fmt.Fprintf(w, "The figures of member %s are old: %s\n", m.Name, m.Problem)
		}
	}
	for _, alarm := range db.Alarms {
		remedy := `the cause is gone and "etcdctl alarm disarm" is run`
		if alarm == "NOSPACE" {
			remedy = `space is freed: see "quotaproxy reclaim --dry-run"`
		}
		fmt.Fprintf(w, "etcd has raised its %s alarm, and refuses every put until %s.\n", printable(alarm), remedy)
	}
}
