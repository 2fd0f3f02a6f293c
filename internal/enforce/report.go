package enforce

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/pace"
)

// State is how full a group is.
type State string

// The states, from warn_at and from a limit on.
const (
	OK       State = "ok"
	Warning  State = "warning"
	Exceeded State = "exceeded"
)

func stateOf(used usage, l keyspace.Limits) State {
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

	WrittenBytes, Warned, Rejected uint64
	Absent                         bool // holds no key; listed only for its counters
}

// Resource is one Kubernetes resource type's part of a group.
type Resource = accounting.Resource

// KeySize is a key and its size.
type KeySize struct {
	Key  []byte
	Size int64
}

// Health is whether the ledger can be believed, and what waits on it.
type Health struct {
	Built       bool // it has caught up at least once
	Stale       bool
	EtcdAnswers bool
	Cause       error // of being stale
	Revision    int64

	Reservations, Waiting       int
	StaleAllowed, StaleRejected uint64 // writes
}

// Health returns the ledger's present condition.
func (e *Enforcer) Health() Health {
	e.mu.Lock()
	defer e.mu.Unlock()
	return Health{
		Built: e.built, Stale: e.stale(), EtcdAnswers: e.etcdAnswers, Cause: e.cause, Revision: e.ledger.Revision(),
		Reservations: e.reserved, Waiting: e.waiting, StaleAllowed: e.staleAllowed, StaleRejected: e.staleRejected,
	}
}

// Summarize reports on a ledger that no Enforcer keeps.
func Summarize(l *accounting.Ledger, p keyspace.Policy) Report {
	r := Report{Revision: l.Revision()}
	r.Total, r.Ungrouped = l.Totals()
	for name, used := range l.Groups() {
		r.Groups = append(r.Groups, GroupReport{Name: name, Usage: used})
	}
	r.finish(p, nil)
	return r
}

// Usage reports on every group.
func (e *Enforcer) Usage() Report {
	e.mu.Lock()
	size := e.ledger.GroupCount()
	e.mu.Unlock()
	// Only usage must be of one revision, so only that is copied in one go, and
	// into memory that is ready: allocating can mean helping the collector.
	type total struct {
		name string
		used usage
	}
	totals := make([]total, size+size/8)
	clear(totals)
	totals = totals[:0]

	var r Report
	e.whole.Lock()
	e.mu.Lock()
	r.Revision = e.ledger.Revision()
	r.Total, r.Ungrouped = e.ledger.Totals()
	for name, used := range e.ledger.Groups() {
		totals = append(totals, total{name, used})
	}
	policy, floors := e.policy, maps.Clone(e.floors)
	e.mu.Unlock()
	e.whole.Unlock()

	r.Groups = make([]GroupReport, len(totals))
	place := make(map[string]int, len(totals))
	for i, t := range totals {
		r.Groups[i], place[t.name] = GroupReport{Name: t.name, Usage: t.used}, i
	}
	var absent []GroupReport
	e.eachAccount(func(a *account) {
		if i, exists := place[a.name]; exists {
			r.Groups[i] = a.report(a.name, r.Groups[i].Usage, true)
		} else if a.warned+a.rejected > 0 {
			absent = append(absent, a.report(a.name, usage{}, false))
		}
	})
	r.Groups = append(r.Groups, absent...)
	r.finish(policy, floors)
	// An account that was swept and made anew during the walk comes up twice.
	r.Groups = slices.CompactFunc(r.Groups, func(a, b GroupReport) bool { return a.Name == b.Name })
	return r
}

func (r *Report) finish(p keyspace.Policy, floors map[string]accounting.Floor) {
	for i := range r.Groups {
		r.Groups[i].finish(p, floors)
	}
	slices.SortFunc(r.Groups, func(a, b GroupReport) int { return cmp.Compare(a.Name, b.Name) })
}

func (a *account) report(name string, used usage, exists bool) GroupReport {
	g := GroupReport{Name: name, Usage: used, Absent: !exists}
	if a != nil {
		g.WrittenBytes, g.Warned, g.Rejected = a.written, a.warned, a.rejected
	}
	return g
}

func (g *GroupReport) finish(p keyspace.Policy, floors map[string]accounting.Floor) {
	g.Limits = p.Limits(g.Name)
	g.State = stateOf(g.Usage, g.Limits)
	if floor, ok := floors[g.Name]; ok && hasFloor(g.Limits) && above(g.Bytes, g.Limits.MaxBytes) {
		g.ReserveUsed = max(0, g.Bytes-floorUnder(floor, g.Limits, g.Usage, false).Level.Bytes)
	}
}

func (e *Enforcer) report(name string) GroupReport {
	used, exists := e.ledger.Group(name)
	g := e.accounts[name].report(name, used, exists)
	g.finish(e.policy, e.floors)
	return g
}

// Group reports on one group, and says whether it exists.
func (e *Enforcer) Group(name string) (GroupReport, []Resource, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	g := e.report(name)
	return g, e.ledger.Resources(name), !g.Absent
}

// Explain returns what the ledger knows of key, and the groups it is or would be in.
func (e *Enforcer) Explain(key []byte) (entry accounting.Entry, exists bool, groups []GroupReport) {
	e.mu.Lock()
	defer e.mu.Unlock()
	entry, exists = e.ledger.Index().Get(key)
	for _, m := range e.policy.Rules.Match(key, &e.matches) {
		groups = append(groups, e.report(string(m.Group)))
	}
	return entry, exists, groups
}

// Largest returns up to n of the group's largest keys; the group "" is all keys,
// and a name that ends in a slash is every group below it.
// It walks a clone of the whole ledger.
func (e *Enforcer) Largest(group string, n int) []KeySize {
	if n <= 0 {
		return nil
	}
	index, _ := e.cloneIndex()
	rules := e.Policy().Rules
	name := []byte(group)
	below := bytes.HasSuffix(name, []byte("/"))
	inGroup := func(m keyspace.Match) bool {
		return bytes.HasPrefix(m.Group, name) && (below || len(m.Group) == len(name))
	}
	var largest []KeySize
	var buf keyspace.Matches
	var pacer pace.Pacer
	for key, entry := range index.Range(nil, nil) {
		pacer.Step()
		if len(largest) == n && entry.Size <= largest[n-1].Size {
			continue
		}
		if group == "" || slices.ContainsFunc(rules.Match(key, &buf), inGroup) {
			at := sort.Search(len(largest), func(i int) bool { return largest[i].Size < entry.Size })
			largest = slices.Insert(largest[:min(len(largest), n-1)], at, KeySize{bytes.Clone(key), entry.Size})
		}
	}
	return largest
}
