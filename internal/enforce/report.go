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
}

// GroupReport is one group's usage, limits and counters.
type GroupReport struct {
	Name string
	accounting.Usage
	Limits      keyspace.Limits
	State       State
	ReserveUsed int64 // bytes above the floor
	activity.Counters
	Absent bool // holds no key; listed only for its counters
}

func newGroupReport(name string, used accounting.Usage, p keyspace.Policy, floor accounting.Floor) GroupReport {
	g := GroupReport{Name: name, Usage: used, Limits: p.Limits(name)}
	g.State, g.ReserveUsed = stateOf(used, &g.Limits), judge.ReserveUsed(floor, &g.Limits, used)
	return g
}

func byName(a, b GroupReport) int { return cmp.Compare(a.Name, b.Name) }

// Health is the ledger's condition, and what that has done to writes.
type Health struct {
	judge.Health
	Waiting                     int
	StaleAllowed, StaleRejected uint64
}

// Health returns the present condition.
func (e *Enforcer) Health() (h Health) {
	e.with(func(j *judge.Judge) { h.Health, h.Waiting = j.Health(), len(e.sleepers) })
	h.StaleAllowed, h.StaleRejected = e.activity.UncheckedTotals()
	return h
}

// Hottest returns up to n of the group's most rewritten keys. The group "" is all keys.
func (e *Enforcer) Hottest(group string, n int) []activity.KeyWrites {
	return e.activity.Hottest(group, n)
}

// Summarize reports on a ledger that no Enforcer keeps.
func Summarize(l *accounting.Ledger, p keyspace.Policy) Report {
	r := Report{Revision: l.Revision()}
	r.Total, r.Ungrouped = l.Totals()
	for name, used := range l.Groups() {
		r.Groups = append(r.Groups, newGroupReport(name, used, p, accounting.Floor{}))
	}
	slices.SortFunc(r.Groups, byName)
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
		used accounting.Usage
	}
	totals := make([]total, size+size/8)
	clear(totals)
	totals = totals[:0]
	var policy keyspace.Policy
	var floors map[string]accounting.Floor
	e.withWhole(func(j *judge.Judge) {
		r.Revision, policy, floors = j.Ledger().Revision(), j.Policy(), j.Floors()
		r.Total, r.Ungrouped = j.Ledger().Totals()
		for name, used := range j.Ledger().Groups() {
			totals = append(totals, total{name, used})
		}
	})

	r.Groups = make([]GroupReport, len(totals))
	place := make(map[string]int, len(totals))
	for i, t := range totals {
		r.Groups[i], place[t.name] = newGroupReport(t.name, t.used, policy, floors[t.name]), i
	}
	for name, counters := range e.activity.Groups() {
		if i, listed := place[name]; listed {
			r.Groups[i].Counters = counters
		} else if counters.Warned+counters.Rejected > 0 {
			g := newGroupReport(name, accounting.Usage{}, policy, accounting.Floor{})
			g.Counters, g.Absent = counters, true
			place[name], r.Groups = len(r.Groups), append(r.Groups, g)
		}
	}
	slices.SortFunc(r.Groups, byName)
	return r
}

// Group reports on one group, and says whether it exists.
func (e *Enforcer) Group(name string) (g GroupReport, resources []accounting.Resource, exists bool) {
	e.with(func(j *judge.Judge) { g, resources = e.report(name), j.Ledger().Resources(name) })
	return g, resources, !g.Absent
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
	used, exists := e.judge.Ledger().Group(name)
	g := newGroupReport(name, used, e.judge.Policy(), e.judge.Floor(name))
	g.Counters, g.Absent = e.activity.Group(name), !exists
	return g
}

func (e *Enforcer) exists(group string) (exists bool) {
	e.with(func(j *judge.Judge) { _, exists = j.Ledger().Group(group) })
	return exists
}
