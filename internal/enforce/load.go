package enforce

import (
	"context"
	"sync"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

const sweepLoadsEvery = 5 * time.Second

// callPolicy is what every request needs of the policy. It is read without the lock,
// so that where no group has seats, a read of one key seldom waits for the judge.
type callPolicy struct {
	rules    *keyspace.Rules
	hasSeats bool
}

var spareMatches = sync.Pool{New: func() any { return new(keyspace.Matches) }}

// Moves reports whether op is expected to move at least so many bytes. It leaves
// out a Txn's Else, and the replies for single keys unless told to look.
func (e *Enforcer) Moves(op *Op, atLeast int64, singleKeys bool) bool {
	var moved int64
	for leaf, branch := range op.Leaves {
		if branch > 0 || moved >= atLeast {
			break
		}
		if moved += leaf.Sent(); leaf.Returns && (singleKeys || len(leaf.End) > 0) {
			e.with(func(j *judge.Judge) { moved += j.Predict(leaf, atLeast) })
		}
	}
	return moved >= atLeast
}

// Count adds a request and the bytes of its reply to the load of each of its groups.
func (e *Enforcer) Count(op *Op, replyBytes int) {
	rules, buf := e.callPolicy.Load().rules, spareMatches.Get().(*keyspace.Matches)
	defer spareMatches.Put(buf)
	load := activity.Load{Requests: 1, ReadBytes: uint64(replyBytes)}
	counted := map[string]bool{} // only a Txn can come to a group twice
	var reads, writes, grouped bool
	for leaf := range op.Leaves {
		reads, writes = reads || leaf.Kind == Range, writes || leaf.Kind != Range
		for _, m := range rules.MatchSpan(leaf.Key, leaf.End, buf) {
			if grouped = true; counted[string(m.Group)] {
				continue
			}
			if e.loads.Add(m.Group, load); op.Kind == Txn {
				counted[string(m.Group)] = true
			}
		}
	}
	if reads && !writes && !grouped {
		e.loads.Add(nil, load)
	}
}

func (e *Enforcer) sweepLoads(ctx context.Context) {
	for ; ctx.Err() == nil; nap.For(ctx, sweepLoadsEvery) {
		e.loads.Sweep(func(group string) bool { return e.exists(group) || e.activity.Knows(group) })
	}
}
