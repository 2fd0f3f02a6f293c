package judge

import (
	"errors"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// MaxWait is how long growth waits for other writes before it gives up.
const MaxWait = 5 * time.Second

// Need is what must happen before a write can be decided.
type Need uint8

// The needs. Of several, the one that is listed last is met first.
const (
	Nothing       Need = iota // the ticket has its verdict
	Turn                      // wait until Ready names the ticket, or until its Until
	Locate                    // call the ticket's Locate
	Sizes                     // call the ticket's LookUp
	CatchUp                   // wait until Ready has Progressed
	Authorization             // check the caller's right to write, and set Authorized
)

// Submit takes in a new ticket. It must end in Release unless it is admitted.
func (j *Judge) Submit(t *Ticket) {
	j.arrived++
	t.seq, t.read, t.shrinks = j.arrived, j.readsBegun+1, true
	for p := range t.puts {
		j.pin(p)
		t.shrinks = t.shrinks && p.written() < p.before().Size
	}
}

// Decide gives t its verdict, or says what is needed first. It keeps no
// conclusion from one call to the next, so anything may happen between two.
func (j *Judge) Decide(t *Ticket) Need {
	t.late = !t.deadline.IsZero() && !j.now.Before(t.deadline)
	if t.branches[0].write.Grant {
		return j.decideLease(t)
	}
	t.Unchecked, t.wanted = false, nil
	// Half a revision may show a Txn's puts without its deletes.
	if j.Stale() || j.midRevision {
		t.read = j.readsBegun + 1
	}

	var errs [2]error
	var need Need
	var blocked *branch
	for i := range t.branches {
		b := &t.branches[i]
		var n Need
		if n, errs[i] = j.check(b); n > need {
			need, blocked = n, b
		}
	}
	// A caller with no right to the write must neither queue nor learn a figure.
	// Waiting out a stale spell, after which it may well pass, is neither.
	mayPass := j.unchecked() || j.Stale() && j.whenStale == Estimate && need == Turn && errs == [2]error{}
	if (need != Nothing || errs != [2]error{}) && !t.Authorized && !mayPass {
		return Authorization
	}
	j.setClaim(t, t.wanted)

	switch need {
	case Nothing:
		j.conclude(t, errs)
	case Turn:
		j.park(t, blocked)
	case Locate:
		j.beginLocating(blocked)
	case Sizes:
		j.leaveQueues(t)
		j.beginInquiry(t)
	case CatchUp:
		j.leaveQueues(t)
		j.ready.WantsHead = j.ready.WantsHead || t.read > j.readsBegun
	}
	return need
}

// check puts each demand of b before each limit, and b before the brake.
func (j *Judge) check(b *branch) (need Need, err error) {
	j.reviewInquiry(b)
	j.reviewLocations(b)
	b.behind, b.queue, b.until, b.byGroup = nil, nil, time.Time{}, nil
	b.demands = j.demandsOf(b.direct, b.choices).list
	for i := range b.demands {
		d := &b.demands[i]
		d.branch = b
		for l, limit := range limits {
			n, err := limit.check(j, d, d.asks[l], d.account.asked[l])
			if r, ok := errors.AsType[*Refusal](err); ok {
				r.Key = d.puts()[0].key.name
			}
			if err != nil {
				return Nothing, err
			}
			need = max(need, n)
		}
	}
	if !j.braking() {
		b.write.Puts = nil
		return need, nil
	}
	j.describe(&b.write, b.puts...)
	n, err := j.askBrake(b)
	if err != nil {
		return Nothing, err
	}
	return max(need, n), nil
}

// conclude holds room for the branches that have no error.
func (j *Judge) conclude(t *Ticket, errs [2]error) {
	t.Then, t.Else, t.fresh = errs[0], errs[1], !j.Stale()
	j.leaveQueues(t)
	for i := range t.branches {
		b := &t.branches[i]
		if errs[i] != nil {
			for _, p := range b.puts {
				j.unpin(p)
			}
			j.brake.End(&b.write, false)
			*b = branch{}
		}
		b.locations, b.inquiry = nil, nil
	}
	if t.Empty() {
		j.Release(t)
	} else {
		j.hold(t)
	}
}

// Preview returns the refusal that a put of size bytes, key included, would get
// from the ledger as it stands. It holds and counts nothing.
func (j *Judge) Preview(key []byte, size int64, value keyspace.Value) *Refusal {
	p := &put{name: key, size: size, value: value, guard: noGuard, branch: new(branch)}
	j.pin(p)
	defer j.unpin(p)
	for _, d := range j.demandsOf([]*put{p}, nil).list {
		for l, limit := range limits {
			// A budget that refills may have done so by the time of the write.
			if r := limit.breach(j, &d, j.used(d.account), d.asks[l]); r != nil && !r.passing {
				r.Key = string(key)
				return r
			}
		}
	}
	if v := j.brake.Weigh(j.describe(new(brake.Write), p)); v.Answer == brake.Refuse && j.braking() {
		j.brake.Note(v.Cause)
		return brakeRefusal(v.Cause)
	}
	return nil
}
