package judge

import (
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// sighting is a put that the judge knows only from the watch.
//
// Warn mode asks what hard mode would have said of the writes that this judge
// admitted. A proxy with no client port admits none, so there it asks the same of
// every put, as if each had come through it.
type sighting struct {
	put     put
	key     heldKey
	branch  branch
	ticket  Ticket
	matches keyspace.Matches
}

// sight returns the put that c would have been. It is valid until the next call.
func (j *Judge) sight(c accounting.Change, old accounting.Entry, groups []keyspace.Match) *put {
	s := &j.sighting
	s.branch.ticket = &s.ticket
	s.key = heldKey{name: string(c.Key), innermost: keyspace.Innermost(groups), entry: old, kind: j.policy.Rules.KindOf(c.Key, &s.matches), members: s.key.members[:0]}
	for _, m := range groups {
		s.key.members = append(s.key.members, member{account: j.account(m.Group), kind: keyspace.KindIn(&m, c.Key, s.key.kind)})
	}
	s.put = put{
		branch: &s.branch, key: &s.key, size: c.Size, guard: old.ModRevision,
		value: c.Value(), exempt: keyspace.Exempt(c.Key, int(c.Size)-len(c.Key)),
	}
	return &s.put
}
