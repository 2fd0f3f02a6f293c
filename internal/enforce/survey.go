package enforce

import (
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// maxDetour is how many ranges, and keys of other groups, the search for credit
// may pass under the lock before it needs a survey.
const maxDetour = 2048

// survey says where in a branch's deletes each group's keys lie. It is made
// from a clone, without the lock, because a delete may span every key in etcd.
type survey struct {
	of    *accounting.Ledger
	index *accounting.Index // the clone
	runs  map[string]spans  // by group; merged
}

// survey surveys b for the groups that it makes demands of.
func (e *Enforcer) survey(b *plan, demands []demand) {
	s := &survey{of: e.ledger, index: e.ledger.Index().Clone(), runs: make(map[string]spans, len(demands))}
	rules := e.policy.Rules
	e.unlocked(func() {
		runs := make(map[string]*runList, len(demands))
		for _, d := range demands {
			runs[d.account.name] = new(runList)
		}
		var buf keyspace.Matches
		position := 0
		for _, deleted := range b.deletes {
			position++ // a run must not reach across keys that stay
			for key := range s.index.Range(deleted.start, deleted.end) {
				position++
				for _, m := range rules.Match(key, &buf) {
					if list := runs[string(m.Group)]; list != nil {
						list.add(key, position)
					}
				}
			}
		}
		for name, list := range runs {
			s.runs[name] = list.spans()
		}
	})
	b.survey = s
}

// runList gathers keys, in order, into runs of neighbours.
type runList struct {
	runs     [][2][]byte // first and last key
	position int         // of the last key
}

func (l *runList) add(key []byte, position int) {
	if len(l.runs) > 0 && position == l.position+1 {
		l.runs[len(l.runs)-1][1] = key
	} else {
		l.runs = append(l.runs, [2][]byte{key, key})
	}
	l.position = position
}

func (l *runList) spans() spans {
	all := make(spans, len(l.runs))
	for i, run := range l.runs {
		all[i] = span{run[0], keySpan(run[1]).end}
	}
	return all
}

// surveyed returns b's survey with the keys created since, or nil if there is
// none of the present ledger.
func (e *Enforcer) surveyed(b *plan) *survey {
	s := b.survey
	if s == nil || s.of != e.ledger {
		return nil
	}
	created := map[string]spans{}
	for c := range accounting.Diff(s.index, e.ledger.Index()) {
		if c.Deleted || !b.deletes.contain(string(c.Key)) {
			continue
		}
		for _, m := range e.policy.Rules.Match(c.Key, &e.matches) {
			if runs, wanted := s.runs[string(m.Group)]; wanted && !runs.contain(string(c.Key)) {
				created[string(m.Group)] = append(created[string(m.Group)], keySpan(c.Key))
			}
		}
	}
	for name, keys := range created {
		s.runs[name] = append(s.runs[name], keys...).merged()
	}
	return s
}
