package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/admin"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const defaultStructureRows = 10

// scanReport is what usage prints, with what only a scan can add.
type scanReport struct {
	api.Usage
	History *history `json:"history,omitempty"`
	Tree    *branch  `json:"tree,omitempty"`
}

type history struct {
	api.History
	// EmptiedGroups have old revisions and no live key.
	EmptiedGroups []api.Group `json:"emptied_groups"`
}

func newScanReport(read contents, policy keyspace.Policy) scanReport {
	rules := policy.Rules
	live := accounting.NewLedger(rules, read.live, read.revision)
	report := scanReport{Usage: admin.NewUsage(enforce.Summarize(live, policy), policy)}
	if read.history == nil {
		for i := range report.Groups {
			report.Groups[i].HistoryBytes = nil // a running etcd does not show it
		}
		report.Database = admin.NewDatabase(read.database, live.Contents())
		return report
	}
	report.Database = &api.Database{File: api.File{Bytes: read.fileBytes}}
	old := accounting.NewLedger(rules, read.history, read.revision)
	total, ungrouped := old.Totals()
	report.History = &history{api.History{Bytes: total.Bytes, UngroupedBytes: ungrouped.Bytes, Complete: true}, []api.Group{}}
	for i := range report.Groups {
		usage, _ := old.Group(report.Groups[i].Name)
		report.Groups[i].HistoryBytes = &usage.Bytes
	}
	for _, g := range enforce.Summarize(old, policy).Groups {
		if _, exists := live.Group(g.Name); !exists {
			emptied := admin.NewGroup(enforce.GroupReport{Name: g.Name, Limits: g.Limits, State: enforce.OK})
			emptied.HistoryBytes = &g.Bytes
			report.History.EmptiedGroups = append(report.History.EmptiedGroups, emptied)
		}
	}
	return report
}

func (r scanReport) allGroups() []api.Group {
	if r.History == nil {
		return r.Groups
	}
	return slices.Concat(r.Groups, r.History.EmptiedGroups)
}

func (r scanReport) writeTotals(w io.Writer) {
	if r.History != nil {
		r.Usage.History = &r.History.History
	}
	writeTotals(w, r.Usage)
}

func (f *scanFlags) showGroups(report scanReport) error {
	all := report.allGroups()
	report.Groups = f.list.apply(report.Groups, f.format)
	return show(f.format, report, func(w io.Writer, report scanReport) {
		f.list.write(w, all, f.format)
		fmt.Fprintln(w)
		report.writeTotals(w)
	})
}

// showStructure prints the report of a scan that had to find its own rules.
func (f *scanFlags) showStructure(report scanReport) error {
	all := report.allGroups()
	report.Groups = f.list.apply(report.Groups, f.format)
	return show(f.format, report, func(w io.Writer, report scanReport) {
		if len(report.Tree.Children) > 0 {
			writeTree(w, *report.Tree)
			fmt.Fprintln(w)
		}
		for _, kind := range []string{"workspaces", "namespaces", "resources"} {
			f.writeKind(w, kind, all, report.Tree.weight())
		}
		report.Limits = api.LimitSum{} // those rules have no limits to add up
		report.writeTotals(w)
	})
}

func (f *scanFlags) writeKind(w io.Writer, kind string, all []api.Group, total int64) {
	weight := func(g api.Group) int64 { return g.Bytes + g.History() }
	groups := slices.DeleteFunc(slices.Clone(all), func(g api.Group) bool { return !strings.HasPrefix(g.Name, kind) })
	list := *f.list
	list.limit = 0
	groups = list.apply(groups, f.format)
	if len(groups) == 0 {
		return
	}
	if list.sort == "" {
		slices.SortStableFunc(groups, descending(weight))
	}
	shown := groups[:min(len(groups), cmp.Or(f.list.limit, defaultStructureRows))]
	t := newTable(">SIZE", ">HISTORY", ">KEYS", "SHARE", "KUBERNETES "+strings.ToUpper(kind))
	for _, g := range shown {
		t.add(size(g.Bytes), ifAny(g.History(), size), number(g.Keys), bar(share(weight(g), total)), strings.TrimPrefix(g.Name, kind+"/"))
	}
	t.write(w)
	if len(shown) < len(groups) {
		fmt.Fprintf(w, "(%d of %d; --limit shows more)\n", len(shown), len(groups))
	}
	fmt.Fprintln(w)
}
