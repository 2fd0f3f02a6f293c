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

// Count adds a request and the bytes of its reply to the load of each of its groups.
// sent says that it went to etcd.
func (c *Call) Count(sent bool, replyBytes int) {
	for i := range c.Visits {
		load := activity.Load{Requests: 1, ReadBytes: uint64(replyBytes)}
		if sent {
			load.SentBytes = uint64(c.Proposed(i))
		}
		c.e.loads.Add([]byte(c.Visits[i].Group), load)
	}
	if len(c.Visits) == 0 && c.Reads() {
		c.e.loads.Add(nil, activity.Load{Requests: 1, ReadBytes: uint64(replyBytes)})
	}
}

func (e *Enforcer) loadOf(group string) activity.Load {
	load := e.loads.Of(group)
	load.Watchers = e.watchersIn(group)
	return load
}

func (e *Enforcer) sweepLoads(ctx context.Context) {
	for ; ctx.Err() == nil; nap.For(ctx, sweepLoadsEvery) {
		e.loads.Sweep(func(group string) bool { return e.exists(group) || e.activity.Knows(group) || e.watchersIn(group) > 0 })
	}
}
