package enforce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
)

const (
	// StaleWait is how far the ledger may lag before it is stale, and how long
	// growth waits from the moment it began to lag.
	StaleWait = 2 * time.Second

	heartbeat  = time.Second
	checkEvery = 100 * time.Millisecond
	maxCatchUp = 10 * time.Second
)

var (
	errNotBuilt = errors.New("the ledger has not been built yet")
	errBehind   = errors.New("the watch is more than " + StaleWait.String() + " behind etcd")
)

// freshness is whether the ledger can be believed. A quiet watch proves nothing,
// so the only evidence is reaching a revision that etcd has just reported.
type freshness struct {
	following   bool
	built       bool      // it has been fresh at least once
	etcdAnswers bool      // the last question got an answer
	staleSince  time.Time // zero while fresh
	cause       error     // of being stale
	saidAllowed time.Time

	next   *round   // not asked yet: whoever joins it gets a revision read after they came
	rounds []*round // answered, waiting for the ledger; oldest first
}

// round is one reading of etcd's revision, shared by all who wait for it.
type round struct {
	asked   time.Time
	head    int64
	done    chan struct{}
	reached bool // valid once done
}

func (f *freshness) stale() bool { return !f.staleSince.IsZero() }

// Following reports that the watch is up and the ledger is of etcd's history.
func (e *Enforcer) Following() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.goLive()
	e.following = true
	e.releasePassed()
	e.ask()
}

// Interrupted reports that the watch is down.
func (e *Enforcer) Interrupted(cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.following = false
	e.turnStale(time.Now(), cause)
	e.cause = cause
}

// CatchUp returns once the ledger holds every write that finished before the call.
func (e *Enforcer) CatchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxCatchUp)
	defer cancel()
	e.mu.Lock()
	defer e.mu.Unlock()
	for !e.catchUpOnce(ctx) {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("cannot catch up with etcd: %w", errors.Join(e.cause, err))
		}
	}
	return nil
}

// catchUpOnce waits for the next round. It fails only if ctx ends or the ledger
// is stale.
func (e *Enforcer) catchUpOnce(ctx context.Context) (reached bool) {
	r := e.ask()
	e.unlocked(func() {
		select {
		case <-r.done:
			reached = r.reached
		case <-ctx.Done():
		}
	})
	return reached
}

func (e *Enforcer) ask() *round {
	if e.next == nil {
		e.next = &round{done: make(chan struct{})}
		select {
		case e.asked <- struct{}{}:
		default:
		}
	}
	return e.next
}

// askHeads reads etcd's revision for whoever waits, and once a heartbeat anyway.
func (e *Enforcer) askHeads(ctx context.Context, source Source) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	asked := e.asked
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-asked:
		}
		asked = e.asked
		switch stale, usable := e.askHead(ctx, source); {
		case !usable:
			asked = nil // waiters would come straight back, in a tight loop
			timer.Reset(checkEvery)
		case stale:
			timer.Reset(checkEvery)
		default:
			timer.Reset(heartbeat)
		}
	}
}

func (e *Enforcer) askHead(ctx context.Context, source Source) (stale, usable bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.next
	if e.next = nil; r == nil {
		r = &round{done: make(chan struct{})}
	}
	r.asked = time.Now()
	var err error
	e.unlocked(func() {
		ctx, cancel := context.WithTimeout(ctx, StaleWait)
		defer cancel()
		r.head, err = source.Head(ctx)
	})
	if ctx.Err() == nil {
		if e.etcdAnswers = err == nil || r.head > 0; err != nil {
			cause := fmt.Errorf("cannot read etcd's revision: %w", err)
			e.turnStale(r.asked, cause)
			e.cause = cause
		}
	}
	if err != nil || !e.following {
		close(r.done)
		return true, false
	}
	e.learnHead(r.head, r.asked)
	e.rounds = append(e.rounds, r)
	e.finishRounds()
	return e.stale(), true
}

// finishRounds ends the rounds that the ledger has reached.
func (e *Enforcer) finishRounds() {
	for len(e.rounds) > 0 && e.following && e.rounds[0].head <= e.ledger.Revision() {
		r := e.rounds[0]
		e.rounds = slices.Delete(e.rounds, 0, 1)
		r.reached = true
		close(r.done)
		if e.stale() && time.Since(r.asked) <= StaleWait {
			e.notices.say(zap.InfoLevel, "the ledger has caught up", zap.Int64("revision", e.ledger.Revision()),
				zap.Int("keys", e.ledger.Index().Len()), zap.Duration("stale_for", time.Since(e.staleSince)))
			e.built, e.staleSince, e.cause = true, time.Time{}, nil
			e.rejudge()
		}
	}
}

// expireRounds gives up on rounds that the ledger has not reached in time.
func (e *Enforcer) expireRounds(now time.Time) {
	for len(e.rounds) > 0 && now.Sub(e.rounds[0].asked) >= StaleWait {
		r := e.rounds[0]
		e.rounds = slices.Delete(e.rounds, 0, 1)
		close(r.done)
		e.turnStale(r.asked, errBehind)
	}
}

func (e *Enforcer) turnStale(since time.Time, cause error) {
	if e.stale() {
		return
	}
	e.staleSince, e.cause = since, cause
	e.notices.say(zap.WarnLevel, "the ledger is stale", zap.Error(cause), zap.Bool("rejecting", e.rejectWhenStale))
	if e.next != nil {
		e.rounds, e.next = append(e.rounds, e.next), nil
	}
	for _, r := range e.rounds {
		close(r.done)
	}
	e.rounds = nil
	e.rejudge()
}
