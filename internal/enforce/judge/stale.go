package judge

import (
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// unchecked answers for a space while the ledger is stale, and so cannot say how
// much room there is. Most spells are brief, so growth first waits one out. Then
// it is let through or rejected, as the operator chose.
//
// Rejecting must spare shrinks, and must not take growth for one. The ledger
// cannot tell them apart unless a compare ties the put to its version, so etcd
// is asked for the sizes.
func (j *Judge) unchecked(d *demand, growth int64) (Need, error) {
	b := d.branch
	if j.rejectWhenStale && d.untrusted && b.inquiry == nil {
		return Sizes, nil
	}
	if growth == 0 || d.class == keyspace.Mark {
		if b.inquiry != nil && b.inquiry.spender != nil {
			return d.waitBehind(b.inquiry.spender)
		}
		return Nothing, nil
	}
	wait := StaleWait
	if j.moving {
		wait = MoveWait
	}
	if until := j.staleSince.Add(wait); j.now.Before(until) {
		b.until = until
		return Turn, nil
	}
	if b.ticket.Unchecked = true; j.rejectWhenStale {
		return Nothing, &Unavailable{Group: d.account.name, Reason: "the proxy has not caught up with etcd; deletes and shrinking updates still pass"}
	}
	return Nothing, nil
}

// inquiry is what etcd itself said about a branch's keys.
type inquiry struct {
	spell   uint64 // that it was made in; any other makes it void
	entries map[*heldKey]accounting.Entry
	// spender is a Txn that was still under way, and spends one of the keys as
	// credit. The answer cannot tell a rewrite from putting that key back.
	spender *Ticket
}

func (j *Judge) beginInquiry(t *Ticket) {
	for i := range t.branches {
		b := &t.branches[i]
		b.inquiry = &inquiry{spell: j.spell, entries: map[*heldKey]accounting.Entry{}, spender: b.spender()}
	}
}

func (j *Judge) reviewInquiry(b *branch) {
	if q := b.inquiry; q != nil && (q.spell != j.spell || q.spender != nil && q.spender.phase >= committed) {
		b.inquiry = nil
	}
}

// LookUp meets a need for Sizes. It does not touch the judge. Where stat fails,
// the ledger is the best there is.
func (t *Ticket) LookUp(stat func(key []byte) (accounting.Entry, error)) {
	for p := range t.puts {
		if p.lasting() == 0 {
			continue
		}
		entry, err := stat([]byte(p.key.name))
		if err != nil {
			return
		}
		p.branch.inquiry.entries[p.key] = entry
	}
}

// spender returns a Txn that may yet commit, and has claimed a key that b puts.
func (b *branch) spender() *Ticket {
	for _, p := range b.puts {
		if p.lasting() == 0 || p.trusted() {
			continue
		}
		for _, m := range p.key.members {
			for _, other := range m.account.claims {
				if (other.phase == inFlight || other.phase == doubtful) && other.claim[m.account].contain(p.key.name) {
					return other
				}
			}
		}
	}
	return nil
}
