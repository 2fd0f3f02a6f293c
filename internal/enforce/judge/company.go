package judge

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	// mostReplicas is how many proxies are allowed for when their number is not set.
	mostReplicas = 8
	// companyMemory is how long another's put counts as a sign of a replica.
	companyMemory = time.Minute
)

// company is what the watch has shown of other proxies. It counts only while
// their number is not set.
//
// A share costs throughput, which a proxy that is alone should not pay. But silence
// does not prove that it is alone: eight idle replicas can be hit by the same burst.
// So every proxy starts out with a share. It drops that only once the watch has shown
// a put of its own in a hard group, and for a minute none that it did not carry.
//
// All watches show the same puts in the same order. Of two proxies that write, the
// later has seen the earlier's put by the time that it sees its own, and keeps to its
// share. So one proxy at most seems alone, and only until it sees another's put. Its
// own put counts for half as long as the others remember it.
//
// Even then it leaves no more than an eighth of a group's room unconfirmed. Others
// can overshoot by that only if they begin to write, and fill the rest of the room
// a share at a time, all while those writes are on their way.
type company struct {
	others time.Time // when the watch last showed a put that this proxy did not carry
	own    time.Time // and one that it did,
	spell  uint64    // in this spell: a stale ledger may have skipped the others'
}

// noteWriter records a put from the watch. A backlog is no evidence, since the
// holds that would tell this proxy's puts from the others' may be gone.
func (j *Judge) noteWriter(ours bool, groups []keyspace.Match) {
	switch {
	case j.Stale() || !j.anyHard(groups):
	case ours:
		j.company.own, j.company.spell = j.now, j.spell
	default:
		j.company.others = j.now
	}
}

func (j *Judge) seemsAlone() bool {
	c := &j.company
	return j.replicas == 0 && c.spell == j.spell && j.now.Sub(c.own) < companyMemory/2 && j.now.Sub(c.others) > companyMemory
}

// otherReplicas returns how many other proxies may carry writes.
func (j *Judge) otherReplicas() int64 {
	if j.replicas == 0 {
		return mostReplicas - 1
	}
	return int64(j.replicas - 1)
}
