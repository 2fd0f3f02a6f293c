package enforce

import (
	"cmp"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// State is how full a group is.
type State string

// The states, from warn_at and from a limit on.
const (
	OK       State = "ok"
	Warning  State = "warning"
	Exceeded State = "exceeded"
)

func stateOf(used accounting.Usage, l *keyspace.Limits) State {
	state := OK
	for _, pair := range [2][2]int64{{used.Bytes, l.MaxBytes}, {used.Keys, l.MaxKeys}} {
		switch used, limit := pair[0], pair[1]; {
		case limit == keyspace.NoLimit:
		case used >= limit:
			return Exceeded
		case float64(used)/float64(limit) >= l.WarnAt:
			state = Warning
		}
	}
	return state
}

// Report is every group at one revision.
type Report struct {
	Revision         int64
	Groups           []GroupReport // by name
	Total, Ungrouped accounting.Usage
	// PseudoGroups is the keys in no group, as the brake weighs them. By name.
	PseudoGroups  []GroupReport
	Contents      accounting.Contents
	Brake         Brake
	Held          []*Cause      // why the writes that were lately held back still would be
	SpanningReads activity.Load // those that lie in no one group
}

// GroupReport is one group's usage, limits and counters.
type GroupReport struct {
	Name string
	accounting.Usage
	HistoryBytes int64
	Heavy        bool   // the brake holds it back, or would in hard mode
	Promised     *int64 // how much of its MinBytes the brake keeps; nil with none, or no brake
	Limits       keyspace.Limits
	State        State
	ReserveUsed  int64 // bytes above the floor
	activity.Counters
	Load   activity.Load
	Seats  judge.Seating
	Absent bool // holds no key and no history; listed only for its counters
}

func newGroupReport(name string, h accounting.Holding, p keyspace.Policy, floor accounting.Floor) GroupReport {
	g := GroupReport{Name: name, Usage: h.Usage, HistoryBytes: h.HistoryBytes, Limits: p.Limits(name)}
	g.State, g.ReserveUsed = stateOf(h.Usage, &g.Limits), judge.ReserveUsed(floor, &g.Limits, h.Usage)
	return g
}

// list sorts groups into the report.
func (r *Report) list(groups []GroupReport) {
	slices.SortFunc(groups, func(a, b GroupReport) int { return cmp.Compare(a.Name, b.Name) })
	r.Groups = slices.DeleteFunc(groups, func(g GroupReport) bool {
		if keyspace.IsPseudoGroup(g.Name) {
			r.PseudoGroups = append(r.PseudoGroups, g)
		}
		return keyspace.IsPseudoGroup(g.Name)
	})
}

// Health is the ledger's condition, and what that has done to writes.
type Health struct {
	judge.Health
	Waiting int
	activity.Totals
}

// Health returns the present condition.
func (e *Enforcer) Health() (h Health) {
	e.with(func(j *judge.Judge) { h.Health, h.Waiting = j.Health(), len(e.sleepers) })
	h.Totals = e.activity.Totals()
	return h
}

// Hottest returns up to n of the group's most rewritten keys. The group "" is all keys.
func (e *Enforcer) Hottest(group string, n int) []activity.KeyWrites {
	return e.activity.Hottest(n, group)
}

// Summarize reports on a ledger that no Enforcer keeps.
func Summarize(l *accounting.Ledger, p keyspace.Policy) Report {
	r := Report{Revision: l.Revision(), Contents: l.Contents()}
	r.Total, r.Ungrouped = l.Totals()
	var groups []GroupReport
	for name, h := range l.Holdings() {
		groups = append(groups, newGroupReport(name, h, p, accounting.Floor{}))
	}
	r.list(groups)
	return r
}

// Usage reports on every group.
func (e *Enforcer) Usage() (r Report) {
	var size int
	e.with(func(j *judge.Judge) { size = j.Ledger().GroupCount() })
	// Only usage must be of one revision, so only that is copied in one go, and
	// into memory that is ready: allocating can mean helping the collector.
	type total struct {
		name string
		accounting.Holding
		heavy bool
	}
	totals := make([]total, size+size/8+64)
	clear(totals)
	totals = totals[:0]
	var policy keyspace.Policy
	var floors map[string]accounting.Floor
	var promises map[string]int64
	e.withWhole(func(j *judge.Judge) {
		r.Revision, policy, floors = j.Ledger().Revision(), j.Policy(), j.Floors()
		r.Total, r.Ungrouped = j.Ledger().Totals()
		r.Contents, r.Brake, r.Held, promises = j.Ledger().Contents(), j.Brake().State(), j.Brake().Held(), j.Brake().Promises()
		for name, h := range j.Ledger().Holdings() {
			totals = append(totals, total{name, h, r.Brake.Tight && j.Brake().Heavy(name)})
		}
	})

	groups := make([]GroupReport, len(totals))
	place := make(map[string]int, len(totals))
	for i, t := range totals {
		groups[i], place[t.name] = newGroupReport(t.name, t.Holding, policy, floors[t.name]), i
		groups[i].Heavy = t.heavy
	}
	for name, kept := range promises {
		if _, listed := place[name]; !listed {
			place[name], groups = len(groups), append(groups, newGroupReport(name, accounting.Holding{}, policy, accounting.Floor{}))
			groups[place[name]].Absent = true
		}
		groups[place[name]].Promised = &kept
	}
	for name, counters := range e.activity.Groups() {
		if i, listed := place[name]; listed {
			groups[i].Counters = counters
		} else if !counters.LastRefusal.At.IsZero() || !counters.Changed.IsZero() && policy.Rules.Makes(name) {
			g := newGroupReport(name, accounting.Holding{}, policy, accounting.Floor{})
			g.Counters, g.Absent = counters, true
			place[name], groups = len(groups), append(groups, g)
		}
	}
	for _, name := range e.loads.Names() {
		if _, listed := place[name]; !listed && (policy.Rules.Makes(name) || keyspace.IsPseudoGroup(name)) && !e.loads.Of(name).Active.IsZero() {
			g := newGroupReport(name, accounting.Holding{}, policy, accounting.Floor{})
			g.Counters, g.Absent = e.activity.Group(name), true
			groups = append(groups, g)
		}
	}
	for i := range groups {
		g := &groups[i]
		if g.Load = e.loadOf(g.Name); g.Limits.MaxConcurrency > 0 || g.Limits.Auto != keyspace.NoAuto {
			e.with(func(j *judge.Judge) { g.Seats = j.Seats(g.Name) })
		}
	}
	r.SpanningReads = e.loadOf("")
	r.list(groups)
	return r
}

// Group reports on one group, and says whether it exists.
func (e *Enforcer) Group(name string) (g GroupReport, resources []accounting.Resource, exists bool) {
	e.with(func(j *judge.Judge) { g, resources = e.report(name), j.Ledger().Resources(name) })
	return g, resources, !g.Absent
}

// Present returns what a group holds, and whether it exists or is remembered.
// The group "" is all keys.
func (e *Enforcer) Present(name string) (h accounting.Holding, known bool) {
	e.with(func(j *judge.Judge) {
		if h, known = j.Ledger().Holding(name); name == "" {
			h, known = j.Ledger().Contents().Holding, true
		}
	})
	return h, known || e.activity.Knows(name) || !e.loads.Of(name).Active.IsZero()
}

// Explain returns what the ledger knows of key, and the groups it is or would be in.
func (e *Enforcer) Explain(key []byte) (entry accounting.Entry, exists bool, groups []GroupReport) {
	e.with(func(j *judge.Judge) {
		entry, exists = j.Ledger().Index().Get(key)
		groups = e.groupsOf(key)
	})
	return entry, exists, groups
}

func (e *Enforcer) groupsOf(key []byte) (groups []GroupReport) {
	for _, m := range e.judge.Policy().Rules.Match(key, new(keyspace.Matches)) {
		groups = append(groups, e.report(string(m.Group)))
	}
	return groups
}

func (e *Enforcer) report(name string) GroupReport {
	h, exists := e.judge.Ledger().Holding(name)
	g := newGroupReport(name, h, e.judge.Policy(), e.judge.Floor(name))
	if g.Heavy = e.judge.Brake().Heavy(name); g.Limits.MinBytes > 0 {
		g.Promised = new(e.judge.Brake().Promised(name))
	}
	g.Counters, g.Absent = e.activity.Group(name), !exists
	g.Load, g.Seats = e.loadOf(name), e.judge.Seats(name)
	return g
}

func (e *Enforcer) exists(group string) (exists bool) {
	e.with(func(j *judge.Judge) { _, exists = j.Ledger().Group(group) })
	return exists
}
