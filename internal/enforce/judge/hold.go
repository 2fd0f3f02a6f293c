package judge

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

// hold admits the branches that t still has. Their room is held until the ledger
// shows the write, or until it is certain that it never will.
func (j *Judge) hold(t *Ticket) {
	t.phase = inFlight
	j.holds++
	j.tellInquirers(t)
	for p := range t.puts {
		p.charge()
		if p.stem > 0 {
			j.unnamed = append(j.unnamed, p)
		}
	}
	for i := range t.branches {
		for _, d := range t.branches[i].demands {
			for l, asked := range d.asks {
				d.account.asked[l] += asked
			}
			d.account.earmarks.served(d.asks[rateLimit])
		}
		j.brake.Admit(&t.branches[i].write)
	}
	if t.blocking {
		j.expire(t, Grace)
	}
}

// dropDemands takes t out of its accounts' sums, and lets others look again.
func (j *Judge) dropDemands(t *Ticket) {
	for i := range t.branches {
		for _, d := range t.branches[i].demands {
			for l, asked := range d.asks {
				d.account.asked[l] -= asked
			}
			j.wakeFirst(d.account)
		}
		t.branches[i].demands = nil
		j.brake.End(&t.branches[i].write, t.phase > inFlight)
	}
	for p := range t.puts {
		for _, m := range p.key.members {
			j.wakeFirst(m.account)
		}
	}
	j.wakeFollowers(t)
}

// Committed says that etcd applied the write at revision.
func (j *Judge) Committed(t *Ticket, revision int64) {
	if t.phase != inFlight {
		return
	}
	t.applied, t.revision = true, revision
	j.carryPuts(t)
	if t.over = j.now; j.Stale() {
		j.wakeFollowers(t) // the watch may not release it soon
	}
	j.await(t, revision)
}

// Ended says that etcd has finished with the write, and may have applied it.
func (j *Judge) Ended(t *Ticket) {
	if t.phase == inFlight {
		j.expire(t, 0)
		j.WantHead()
	}
}

// Unknown says that the write may have been applied, or may yet be.
func (j *Judge) Unknown(t *Ticket) {
	if t.phase != inFlight {
		return
	}
	t.phase = doubtful
	// A lost write must not hold up its whole group for the grace period.
	j.dropDemands(t)
	if !t.blocking {
		j.expire(t, Grace)
	}
}

// Release ends t: it was not admitted, or etcd certainly put no key.
func (j *Judge) Release(t *Ticket) {
	if t.phase == released {
		return
	}
	if t.phase != arriving {
		j.holds--
		j.dropDemands(t)
		for p := range t.puts {
			p.discharge()
		}
	}
	for p := range t.puts {
		p.key.settle()
		if p.stem > 0 {
			j.unnamed = without(j.unnamed, p)
		}
		j.unpin(p)
	}
	for i := range t.branches {
		j.brake.End(&t.branches[i].write, false)
	}
	t.phase = released
	delete(j.inquirers, t)
	j.leaveQueues(t)
	j.setClaim(t, nil)
	j.wakeFollowers(t)
}

// await holds t until the ledger reaches revision.
func (j *Judge) await(t *Ticket, revision int64) {
	if t.phase == committed { // a Lock's reply has come before the watch shows its key
		j.awaiting = without(j.awaiting, t)
	}
	if revision <= j.ledger.Revision() && j.following {
		j.Release(t)
		return
	}
	t.phase, t.revision = committed, revision
	i := len(j.awaiting)
	for i > 0 && j.awaiting[i-1].revision > revision {
		i--
	}
	j.awaiting = slices.Insert(j.awaiting, i, t)
}

// releasePassed ends the holds that the ledger now covers.
func (j *Judge) releasePassed() {
	n := 0
	for ; n < len(j.awaiting) && j.awaiting[n].revision <= j.ledger.Revision(); n++ {
		j.Release(j.awaiting[n])
	}
	j.awaiting = slices.Delete(j.awaiting, 0, n)
}

// expire holds t until the ledger reaches a head that is read after the wait.
func (j *Judge) expire(t *Ticket, wait time.Duration) {
	t.over = j.now.Add(wait)
	j.expiring = append(j.expiring, t)
}

// boundHolds gives a revision to the holds that were over when head was asked for.
func (j *Judge) boundHolds(head int64, asked time.Time) {
	j.expiring = slices.DeleteFunc(j.expiring, func(t *Ticket) bool {
		if t.phase < committed && t.over.Before(asked) {
			j.await(t, head)
		}
		return t.phase >= committed
	})
	// After a restore of etcd, a reply's revision may never come again.
	lowered := false
	for _, t := range slices.Backward(j.awaiting) {
		if t.revision <= head {
			break
		}
		if t.over.Before(asked) {
			t.revision, lowered = head, true
		}
	}
	if lowered {
		slices.SortFunc(j.awaiting, func(a, b *Ticket) int { return cmp.Compare(a.revision, b.revision) })
		j.releasePassed()
	}
}

// dropOutdated bounds the holds that pile up while the watch is down.
func (j *Judge) dropOutdated() {
	if !j.Stale() {
		return
	}
	outdated := func(t *Ticket) bool {
		if j.now.Sub(t.over) > outdatedAfter {
			if !t.applied && t.phase != released {
				j.carryPuts(t)
			}
			j.Release(t)
		}
		return t.phase == released
	}
	j.awaiting = slices.DeleteFunc(j.awaiting, outdated)
	j.expiring = slices.DeleteFunc(j.expiring, outdated)
}
