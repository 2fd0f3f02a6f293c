package judge

import (
	"errors"
	"fmt"
	"time"
)

// StaleWait is how far the ledger may lag before it is stale, and how long
// growth waits from the moment it began to lag.
const StaleWait = 2 * time.Second

// MoveWait is how long growth waits instead while the proxy may be moving to
// another member of etcd. If it was the leader that failed, the election alone
// can take StaleWait.
const MoveWait = 5 * time.Second

var (
	errNotBuilt = errors.New("the ledger has not been built yet")
	errBehind   = errors.New("the watch is more than " + StaleWait.String() + " behind etcd")
)

// freshness is whether the ledger can be believed.
//
// A quiet watch proves nothing: etcd may be idle, or the watch stuck. The only
// evidence is that the ledger reaches a revision which etcd has just reported,
// its head. Reads of the head are numbered as they begin. Once the ledger has
// reached a read, it holds every write that finished before that read began, so
// one read serves all who were waiting by then.
type freshness struct {
	following   bool
	moving      bool
	built       bool      // it has been fresh at least once
	etcdAnswers bool      // the last read got an answer
	staleSince  time.Time // zero while fresh
	cause       error     // of being stale
	spell       uint64    // rises whenever the ledger turns stale or fresh

	readsBegun, readReached uint64
	lastBegun               time.Time
	reads                   []read // answered, waiting for the ledger; oldest first
}

type read struct {
	number uint64
	begun  time.Time
	head   int64
}

// Health is whether the ledger can be believed, and what waits on it.
type Health struct {
	Built       bool // it has caught up at least once
	Stale       bool
	Rejecting   bool // growth, when stale
	Unchecked   bool // stale, and letting all growth through
	EtcdAnswers bool
	Cause       error // of being stale
	Revision    int64
	// Reservations counts the holds, under the name that its metric has.
	Reservations int
}

// Health returns the ledger's present condition.
func (j *Judge) Health() Health {
	return Health{j.built, j.Stale(), j.whenStale == Reject, j.unchecked(), j.etcdAnswers, j.cause, j.ledger.Revision(), j.holds}
}

// Stale reports whether the ledger may lack writes for longer than StaleWait.
func (f *freshness) Stale() bool { return !f.staleSince.IsZero() }

// Reached reports whether the ledger has reached the numbered read, or a later one.
func (f *freshness) Reached(read uint64) bool { return f.readReached >= read }

// WantHead asks for a read of the head, and returns the number that it will have.
func (j *Judge) WantHead() (read uint64) {
	j.ready.WantsHead = true
	return j.readsBegun + 1
}

// Following says that the watch is up and the ledger is of etcd's history.
func (j *Judge) Following() {
	j.goLive()
	j.following = true
	j.releasePassed()
	j.WantHead()
}

// Interrupted says that the watch is down.
func (j *Judge) Interrupted(cause error) {
	j.following = false
	j.turnStale(j.now, cause)
}

// SetMoving says whether the proxy may be moving to another member of etcd.
func (j *Judge) SetMoving(moving bool) { j.moving = moving }

// AskingHead says that a read of the head begins. Head must follow before the next.
func (j *Judge) AskingHead() { j.readsBegun, j.lastBegun = j.readsBegun+1, j.now }

// Head gives the result of the read, and reports whether it was of any use. A
// head beside an error means that etcd answered from another history.
func (j *Judge) Head(head int64, err error) (usable bool) {
	if j.etcdAnswers = err == nil || head > 0; err != nil {
		j.turnStale(j.lastBegun, fmt.Errorf("cannot read etcd's revision: %w", err))
	}
	if err != nil || !j.following {
		return false
	}
	j.boundHolds(head, j.lastBegun)
	j.reads = append(j.reads, read{j.readsBegun, j.lastBegun, head})
	j.finishReads()
	return true
}

// finishReads ends the reads that the ledger has reached.
func (j *Judge) finishReads() {
	for len(j.reads) > 0 && j.following && j.reads[0].head <= j.ledger.Revision() {
		r := j.reads[0]
		j.reads, j.readReached, j.ready.Progressed = j.reads[1:], r.number, true
		if j.Stale() && j.now.Sub(r.begun) <= StaleWait {
			j.built, j.staleSince, j.cause = true, time.Time{}, nil
			j.reviseEstimate()
			j.spell, j.ready.Upheaval = j.spell+1, true
			j.brake.SetStale(false)
		}
	}
}

// expireReads gives up on reads that the ledger has not reached in time.
func (j *Judge) expireReads() {
	for len(j.reads) > 0 && j.now.Sub(j.reads[0].begun) >= StaleWait {
		begun := j.reads[0].begun
		if j.reads = j.reads[1:]; !j.Stale() {
			j.turnStale(begun, errBehind)
		}
	}
}

func (j *Judge) turnStale(since time.Time, cause error) {
	if j.cause = cause; !j.Stale() {
		j.staleSince, j.reads = since, nil
		j.reviseEstimate()
		j.spell, j.ready.Upheaval = j.spell+1, true
		j.brake.SetStale(true)
		j.WantHead()
	}
}
