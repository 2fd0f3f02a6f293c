package judge

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// StalePolicy says what happens to growth while the ledger is stale.
type StalePolicy uint8

// The policies.
const (
	Estimate StalePolicy = iota // admit what fits the estimate; with none, as Allow
	Allow                       // admit all of it
	Reject                      // admit none of it
)

// SetStalePolicy chooses what happens to growth while the ledger is stale.
func (j *Judge) SetStalePolicy(p StalePolicy) {
	j.whenStale, j.ready.Upheaval = p, true
	j.reviseEstimate()
}

// unchecked reports whether the ledger is stale, and nothing stands in for it.
func (j *Judge) unchecked() bool {
	return j.Stale() && j.whenStale != Reject && j.estimate.changes == nil
}

// whileStale answers for a space while the ledger cannot say how much room there is.
// Most spells are brief, so growth first waits one out. Then the policy decides.
//
// No policy may turn away a shrink, or a Txn that frees what it puts. The ledger can
// vouch for neither, so etcd itself is asked before a write is turned away. Reject
// must not take growth for a shrink either, so it asks before it admits one, unless a
// compare ties the put to the ledger's version.
func (s *space) whileStale(j *Judge, d *demand, growth int64) (Need, error) {
	b, q := d.branch, d.branch.inquiry
	if q == nil && !j.unchecked() && (j.whenStale == Reject && d.untrusted || b.spender() != nil) {
		return Sizes, nil
	}
	if growth == 0 || d.class == keyspace.Mark && (j.estimate.changes == nil || s.fitsEstimate(j, d, growth)) {
		return d.afterSpender()
	}
	wait := StaleWait
	if j.moving {
		wait = MoveWait
	}
	if until := j.staleSince.Add(wait); j.now.Before(until) {
		b.until = until
		return Turn, nil
	}
	if j.unchecked() {
		b.ticket.Unchecked = true
		return Nothing, nil
	}

	fits := func(growth int64) bool { return growth <= 0 || j.whenStale == Estimate && s.fitsEstimate(j, d, growth) }
	switch {
	case fits(growth):
		return d.afterSpender()
	case q == nil && (d.untrusted || b.mayFree()):
		return Sizes, nil
	case q != nil:
		if freed, from := s.inquiredCredit(d); fits(growth - freed) {
			return d.spendInquired(from)
		}
	}
	b.ticket.Unchecked = true
	reason := "the proxy has not caught up with etcd"
	if j.whenStale == Estimate {
		reason += ", and by its estimate this write would pass " + s.setting
	}
	return Nothing, &Unavailable{Group: d.account.name, Reason: reason + "; deletes and shrinking updates still pass"}
}

// fitsEstimate reports whether d's group has room for growth, by the estimate.
func (s *space) fitsEstimate(j *Judge, d *demand, growth int64) bool {
	a := d.account
	room := s.ceiling(j, d) - s.of(j.used(a).Add(j.estimate.drift[a.name])) - growth
	// The exposure is an upper bound, which spares a group with room a walk of the
	// several seconds of holds that a stale ledger keeps.
	return s.of(a.exposure) <= room || s.of(a.underWay()) <= room
}
