package enforce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

const (
	heartbeat  = time.Second
	maxCatchUp = 10 * time.Second
)

// CatchUp returns once the ledger holds every write that finished before the call.
func (e *Enforcer) CatchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxCatchUp)
	defer cancel()
	if !e.catchUp(ctx, true) {
		return fmt.Errorf("cannot catch up with etcd: %w", errors.Join(e.Health().Cause, ctx.Err()))
	}
	return nil
}

func (e *Enforcer) catchUp(ctx context.Context, whileStale bool) (reached bool) {
	var read uint64
	e.with(func(j *judge.Judge) { read = j.WantHead() })
	for ctx.Err() == nil {
		var progress <-chan struct{}
		e.with(func(j *judge.Judge) {
			if reached = j.Reached(read); !reached && (whileStale || !j.Stale()) {
				progress = e.nextProgress()
			}
		})
		if progress == nil {
			break
		}
		nap.Until(ctx, progress, time.Time{})
	}
	return reached
}

func (e *Enforcer) nextProgress() <-chan struct{} {
	if e.progress == nil {
		e.progress = make(chan struct{})
	}
	return e.progress
}

// readHeads reads etcd's revision whenever the judge wants it, and once a
// heartbeat anyway.
func (e *Enforcer) readHeads(ctx context.Context, source Source) {
	for {
		e.with((*judge.Judge).AskingHead)
		call, cancel := context.WithTimeout(ctx, judge.StaleWait)
		head, err := source.Head(call)
		if cancel(); ctx.Err() != nil {
			return
		}
		wanted, pause := e.headWanted, heartbeat
		e.with(func(j *judge.Judge) {
			if !j.Head(head, err) {
				wanted = nil // waiters would come straight back, in a tight loop
			}
			if j.Stale() {
				pause = tickEvery
			}
		})
		if !nap.Until(ctx, wanted, time.Now().Add(pause)) {
			return
		}
	}
}

func (e *Enforcer) logFreshness() {
	if h := e.judge.Health(); h.Stale {
		e.activity.TurnedStale(h.Cause, h.Rejecting)
	} else {
		e.activity.CaughtUp(h.Revision, e.judge.Ledger().Index().Len())
	}
}
