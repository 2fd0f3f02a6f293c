package enforce

import (
	"context"
	"sync"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

const sweepLoadsEvery = 5 * time.Second

var spareMatches = sync.Pool{New: func() any { return new(keyspace.Matches) }}

// unforeseen is what a read of the past is taken for, if the ledger has less. It is as
// much as etcd can send before the proxy has looked at the reply's size.
const unforeseen = 1 << 20

// Foresee returns how many bytes op's Then will move to etcd and back, and the size of
// the reply if the larger branch runs, as the ledger has it. It stops counting at enough.
func (e *Enforcer) Foresee(op *Op, enough int64) (moved, reply int64) {
	var replies [2]int64
	for leaf, branch := range op.Leaves {
		if branch == 0 {
			moved += leaf.Sent()
		}
		if leaf.Returns && replies[branch] < enough {
			e.mu.Lock()
			replies[branch] += e.judge.Predict(leaf, enough-replies[branch])
			if e.judge.MayHaveChanged(leaf) {
				reply = unforeseen
			}
			e.mu.Unlock()
		}
	}
	return moved + replies[0], max(reply, replies[0], replies[1])
}

// Count adds a request, the bytes of its reply and the time that it took to the load of
// each of its groups. sent says that it went to etcd.
func (c *Call) Count(sent bool, replyBytes int, took time.Duration) {
	load := activity.Load{Requests: 1, ReadBytes: uint64(replyBytes)}
	if !c.op.Blocking { // a lock takes as long as its holder likes
		load.Took = took
	}
	for i := range c.Visits {
		if sent {
			load.SentBytes = uint64(c.Proposed(i))
		}
		c.e.loads.Add([]byte(c.Visits[i].Group), load)
	}
	if len(c.Visits) == 0 && (c.Reads() || c.op.Writes()) {
		if sent && !c.Reads() {
			load.SentBytes = uint64(c.op.Size)
		}
		buf := spareMatches.Get().(*keyspace.Matches)
		defer spareMatches.Put(buf)
		c.e.loads.Add(c.outsider(buf), load)
	}
}

func (c *Call) outsider(buf *keyspace.Matches) []byte {
	return outsider(c.e.policy.Load().Rules, c.op, buf)
}

// outsider returns where a call counts that lies in no group: in the pseudo-group of
// its first key, or in "" if that is a range, which may span any number of groups.
func outsider(rules *keyspace.Rules, op *Op, buf *keyspace.Matches) (group []byte) {
	for leaf := range op.Leaves {
		if len(leaf.End) == 0 {
			group = rules.PseudoGroup(leaf.Key, buf).Group
		}
		break
	}
	return group
}

// Loads returns the groups' loads, to read.
func (e *Enforcer) Loads() *activity.Loads { return &e.loads }

func (e *Enforcer) loadOf(group string) activity.Load {
	load := e.loads.Of(group)
	load.Watchers = e.watchersIn(group)
	return load
}

func (e *Enforcer) sweepLoads(ctx context.Context) {
	for ; ctx.Err() == nil; nap.For(ctx, sweepLoadsEvery) {
		e.loads.Sweep(time.Now(), func(group string) bool { return e.exists(group) || e.activity.Knows(group) || e.watchersIn(group) > 0 })
	}
}
