package enforce

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// inquiry is what etcd itself said about a write's keys while the ledger was stale.
type inquiry struct {
	made    bool
	since   time.Time // the staleness it belongs to; a fresh spell makes it void
	entries map[*heldKey]accounting.Entry
	// spender is, for each branch, a Txn that was still under way and spends one of
	// its keys as credit. The answer cannot tell a rewrite from putting that back.
	spender [2]*Ticket
}

// attemptStale stands in for the judge while the ledger cannot be believed.
func (ad *admission) attemptStale(ctx context.Context, asks *[2]demands) (v Verdict, done bool, err error) {
	e, t := ad.e, ad.t
	t.leaveQueues()
	t.setClaim(nil)
	ad.caughtUp = false
	if !ad.inquiry.since.Equal(e.staleSince) {
		ad.inquiry = inquiry{}
	}

	var growing [2]*account
	for i := range growing {
		growing[i] = ad.growsWhileStale(&t.branches[i])
		if other := ad.inquiry.spender[i]; other != nil && growing[i] == nil {
			if other.phase < committed {
				ad.sleep(ctx, other.ended(), time.Time{})
			}
			ad.inquiry = inquiry{}
			return Verdict{}, false, nil
		}
	}
	if growing == [2]*account{} {
		return ad.conclude([2]error{}, asks), true, nil
	}
	until := e.staleSince.Add(StaleWait)
	waiting := time.Now().Before(until)
	switch {
	case !waiting && !e.rejectWhenStale:
		e.staleAllowed++
		e.notices.sayOnce(&e.saidAllowed, zap.WarnLevel, "the ledger is stale: letting writes to hard groups through unchecked")
		return ad.conclude([2]error{}, asks), true, nil
	case ad.authorize != nil && e.rejectWhenStale:
		return Verdict{}, false, ad.checkCaller(ctx)
	case e.rejectWhenStale && !ad.inquiry.made:
		ad.inquire(ctx)
		return Verdict{}, false, nil
	case waiting:
		ad.sleep(ctx, nil, until)
		return Verdict{}, false, nil
	}
	var errs [2]error
	for i, a := range growing {
		if a != nil {
			errs[i] = &Unavailable{Group: a.name, Reason: "the proxy has not caught up with etcd; deletes and shrinking updates still pass"}
		}
	}
	e.staleRejected++
	return ad.conclude(errs, asks), true, nil
}

// growsWhileStale returns a hard group that b may grow, or nil.
func (ad *admission) growsWhileStale(b *plan) *account {
	for _, p := range b.puts {
		if p.lasting() == 0 || p.exempt {
			continue
		}
		entry, asked := ad.inquiry.entries[p.key]
		// If etcd was asked and gave no answer, the ledger is the best there is.
		if !asked && (!ad.e.rejectWhenStale || ad.inquiry.made || p.trusted()) {
			entry = p.key.entry
		}
		if p.size <= entry.Size {
			continue
		}
		for _, m := range p.key.members {
			a := m.account
			if a.enforced() && limitsSpace(a.limits) && m.kind.tier(entry, p.size, p.value) != tierAlways &&
				!fits(growthTo(entry.Size, p.size), growthTo(entry.Size, p.size), nothingOf(limitOf(a.limits))) {
				return a
			}
		}
	}
	return nil
}

// nothingOf turns each limit that is set into zero.
func nothingOf(limit usage) usage { return usage{Bytes: min(limit.Bytes, 0), Keys: min(limit.Keys, 0)} }

// inquire asks etcd for the size of each key, so that shrinks can pass.
func (ad *admission) inquire(ctx context.Context) {
	source := ad.e.source
	entries := map[*heldKey]accounting.Entry{}
	ad.inquiry = inquiry{made: true, since: ad.e.staleSince, entries: entries}
	for i := range ad.t.branches {
		ad.inquiry.spender[i] = spender(&ad.t.branches[i])
	}
	if source == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, StaleWait)
	defer cancel()
	ad.e.unlocked(func() {
		for p := range ad.t.puts {
			if p.lasting() == 0 {
				continue
			}
			entry, _, err := source.Stat(ctx, []byte(p.key.name))
			if err != nil {
				return
			}
			entries[p.key] = entry
		}
	})
}

// spender returns a Txn that may yet commit, and has claimed a key that b puts.
func spender(b *plan) *Ticket {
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
