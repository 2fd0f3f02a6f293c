package judge

import (
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// maxDetour is how many ranges, and keys of other groups, the search for credit
// may pass before the keys must be located apart.
const maxDetour = 2048

// locations says where in a branch's deletes each group's keys lie. A delete may
// span every key in etcd, and no other write is judged while Decide runs. So the
// walk is made apart from the judge, on a clone. To give up at a cap instead would
// refuse a Txn that frees more than it puts.
type locations struct {
	of    *accounting.Ledger
	rules *keyspace.Rules
	index *accounting.Index // the clone
	runs  map[string]spans  // by group, and merged; nil until the walk is made
}

func (j *Judge) beginLocating(b *branch) {
	b.locations = &locations{of: j.ledger, rules: j.policy.Rules, index: j.ledger.Index().Clone()}
}

// Locate meets the need of that name. It does not touch the judge.
func (t *Ticket) Locate() {
	for i := range t.branches {
		if b := &t.branches[i]; b.locations != nil && b.locations.runs == nil {
			b.locations.walk(b)
		}
	}
}

func (s *locations) walk(b *branch) {
	s.runs = make(map[string]spans, len(b.byGroup))
	type run struct {
		spans // each ends at its last key, until the walk is over
		last  int
	}
	runs := make(map[string]*run, len(b.byGroup))
	for a := range b.byGroup {
		runs[a.name] = new(run)
	}
	var buf keyspace.Matches
	position := 0
	for _, deleted := range b.deletes {
		position++ // a run must not reach across keys that stay
		for key := range s.index.Range(deleted.start, deleted.end) {
			position++
			for _, m := range s.rules.GroupsOf(key, &buf) {
				if r := runs[string(m.Group)]; r != nil {
					if position != r.last+1 {
						r.spans = append(r.spans, span{start: key})
					}
					r.spans[len(r.spans)-1].end, r.last = key, position
				}
			}
		}
	}
	for name, r := range runs {
		for i := range r.spans {
			r.spans[i].end = keySpan(r.spans[i].end).end
		}
		s.runs[name] = r.spans
	}
}

// reviewLocations adds the keys created since the walk, or drops what it found if that is of
// another ledger or other rules.
func (j *Judge) reviewLocations(b *branch) {
	s := b.locations
	if b.detour = 0; s == nil || s.of != j.ledger || s.rules != j.policy.Rules {
		b.locations = nil
		return
	}
	created := map[string]spans{}
	for c := range accounting.Diff(s.index, j.ledger.Index()) {
		if c.Deleted || !b.deletes.contain(string(c.Key)) {
			continue
		}
		for _, m := range j.policy.Rules.GroupsOf(c.Key, &j.matches) {
			if runs, wanted := s.runs[string(m.Group)]; wanted && !runs.contain(string(c.Key)) {
				created[string(m.Group)] = append(created[string(m.Group)], keySpan(c.Key))
			}
		}
	}
	for name, keys := range created {
		s.runs[name] = append(s.runs[name], keys...).merged()
	}
}

// deletesIn returns the spans in which b deletes keys of a.
func (b *branch) deletesIn(a *account) (deletes spans, located bool) {
	if b.locations != nil {
		if runs, known := b.locations.runs[a.name]; known {
			return runs, true
		}
	}
	return b.deletes, false
}
