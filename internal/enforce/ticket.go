package enforce

import (
	"cmp"
	"slices"
	"time"
)

// Grace is how long a write of unknown outcome keeps its room. etcd gives up on
// a proposal after about 7 s.
const Grace = 10 * time.Second

// outdatedAfter is when a stale ledger lets go of a finished write. It must be
// longer than StaleWait: the ledger then turns fresh only by reaching a
// revision that was read after the write had finished.
const outdatedAfter = 2*StaleWait + time.Second

type phase uint8

const (
	arriving phase = iota
	inFlight
	doubtful
	committed
	released
)

// Ticket is an admitted write's reservation. Report the outcome through exactly
// one of its methods before answering the client. A nil Ticket ignores them.
type Ticket struct {
	e        *Enforcer
	seq      uint64
	branches [2]plan // once admitted, only those that may run
	phase    phase
	blocking bool
	enforced bool // judged against a fresh ledger

	revision int64     // when committed: the watch must reach this
	over     time.Time // etcd's revision, read after this moment, covers the write

	tallies []accountTally
	claim   claim
	queues  []*account
	wake    chan struct{}
	gone    chan struct{} // closed on release; made by the first to wait for it
}

type accountTally struct {
	account *account
	tally
}

// Committed reports that etcd applied the write at revision.
func (t *Ticket) Committed(revision int64) {
	if t == nil {
		return
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	if t.phase == inFlight {
		t.over = time.Now()
		if t.e.stale() {
			t.signal() // the watch may not release it soon
		}
		t.e.await(t, revision)
	}
}

// NotWritten reports that etcd certainly put no key.
func (t *Ticket) NotWritten() {
	if t == nil {
		return
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	t.e.release(t)
}

// Unknown reports that the write may or may not commit.
func (t *Ticket) Unknown() {
	if t == nil {
		return
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	if t.phase != inFlight {
		return
	}
	t.phase = doubtful
	// A lost write must not hold up its whole group for the grace period.
	t.untally()
	t.signal()
	for p := range t.puts {
		for _, m := range p.key.members {
			m.account.wakeFirst()
		}
	}
	if !t.blocking {
		t.e.expire(t)
	}
}

// reserve admits the branches that t still has.
func (e *Enforcer) reserve(t *Ticket) {
	t.phase = inFlight
	e.reserved++
	for p := range t.puts {
		p.charge(t)
		if p.stem > 0 {
			e.unnamed = append(e.unnamed, p)
		}
	}
	for _, at := range t.tallies {
		at.account.unconfirmed = at.account.unconfirmed.Add(at.unconfirmed)
		at.account.volume += at.volume
	}
	if t.blocking {
		e.expire(t)
	}
}

// puts yields the puts of both branches.
func (t *Ticket) puts(yield func(*put) bool) {
	for i := range t.branches {
		for _, p := range t.branches[i].puts {
			if !yield(p) {
				return
			}
		}
	}
}

func (t *Ticket) untally() {
	for _, at := range t.tallies {
		at.account.unconfirmed = at.account.unconfirmed.Sub(at.unconfirmed)
		at.account.volume -= at.volume
		at.account.wakeFirst()
	}
	t.tallies = nil
}

// release ends t, whether it was admitted or not.
func (e *Enforcer) release(t *Ticket) {
	if t.phase == released {
		return
	}
	if t.phase != arriving {
		e.reserved--
		t.untally()
	}
	for p := range t.puts {
		if p.ticket != nil {
			p.discharge()
		}
	}
	for p := range t.puts {
		if p.ticket != nil {
			p.key.settle()
		}
		if p.stem > 0 {
			e.unnamed = slices.DeleteFunc(e.unnamed, func(other *put) bool { return other == p })
		}
		e.unpin(p)
	}
	t.phase = released
	t.leaveQueues()
	t.setClaim(nil)
	t.signal()
}

// ended returns a channel that is closed when t may have stopped being in the way.
func (t *Ticket) ended() <-chan struct{} {
	if t.gone == nil {
		t.gone = make(chan struct{})
	}
	return t.gone
}

func (t *Ticket) signal() {
	if t.gone != nil {
		close(t.gone)
		t.gone = nil
	}
}

// await keeps t until the ledger reaches revision.
func (e *Enforcer) await(t *Ticket, revision int64) {
	if revision <= e.ledger.Revision() && e.following {
		e.release(t)
		return
	}
	t.phase, t.revision = committed, revision
	i := len(e.awaiting)
	for i > 0 && e.awaiting[i-1].revision > revision {
		i--
	}
	e.awaiting = slices.Insert(e.awaiting, i, t)
}

// releasePassed ends the reservations that the ledger now covers.
func (e *Enforcer) releasePassed() {
	n := 0
	for ; n < len(e.awaiting) && e.awaiting[n].revision <= e.ledger.Revision(); n++ {
		e.release(e.awaiting[n])
	}
	e.awaiting = slices.Delete(e.awaiting, 0, n)
}

func (e *Enforcer) expire(t *Ticket) {
	t.over = time.Now().Add(Grace)
	e.expiring = append(e.expiring, t)
}

// learnHead uses etcd's revision, read after asked, to bound the reservations
// that were over by then.
func (e *Enforcer) learnHead(head int64, asked time.Time) {
	e.expiring = slices.DeleteFunc(e.expiring, func(t *Ticket) bool {
		if t.phase < committed && t.over.Before(asked) {
			e.await(t, head)
		}
		return t.phase >= committed
	})
	// After a restore of etcd, a reply's revision may never come again.
	lowered := false
	for _, t := range slices.Backward(e.awaiting) {
		if t.revision <= head {
			break
		}
		if t.over.Before(asked) {
			t.revision, lowered = head, true
		}
	}
	if lowered {
		slices.SortFunc(e.awaiting, func(a, b *Ticket) int { return cmp.Compare(a.revision, b.revision) })
		e.releasePassed()
	}
}

// dropOutdated bounds the reservations that pile up while the watch is down.
func (e *Enforcer) dropOutdated(now time.Time) {
	if !e.stale() {
		return
	}
	outdated := func(t *Ticket) bool {
		if now.Sub(t.over) > outdatedAfter {
			e.release(t)
		}
		return t.phase == released
	}
	e.awaiting = slices.DeleteFunc(e.awaiting, outdated)
	e.expiring = slices.DeleteFunc(e.expiring, outdated)
}

// doubtfulIn returns the part of a's charge that is only there for writes of
// unknown outcome. Waiting for those would take too long.
func (e *Enforcer) doubtfulIn(a *account) (room usage) {
	if len(e.expiring) == 0 {
		return room
	}
	for _, k := range a.held {
		var peak int64
		for p := k.reserved; p != nil; p = p.next {
			if p.ticket.phase == doubtful {
				peak = max(peak, p.lasting())
			}
		}
		room = room.Add(growthTo(k.entry.Size, peak))
	}
	return room
}
