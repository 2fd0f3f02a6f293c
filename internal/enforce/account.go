package enforce

import (
	"cmp"
	"runtime"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// The counters of a group that holds no key are kept for a while, so that a
// refusal of its first write can be seen. The caps stop invented names from
// filling memory.
const (
	sweepEvery    = 5 * time.Second
	keepAbsent    = 10 * time.Minute
	maxAbsent     = 1000
	maxAbsentName = 1024
)

const accountsAtOnce = 256

// account is what the enforcer keeps for a group beside the ledger's totals.
type account struct {
	name   string
	epoch  uint64
	limits keyspace.Limits

	held  []*heldKey // those that point here, in no order
	extra usage      // charge minus usage: the sum of those keys' extra
	tally            // the sum over reservations whose outcome is not in doubt

	queue  []*Ticket // waiting for room, by arrival
	claims []*Ticket // spending credit here, or waiting to

	bucket bucket
	hot    hotKeys
	turn   turn

	written, warned, rejected uint64
	active                    time.Time
	said                      [noticeKinds]time.Time
}

// tally is what reservations count toward bounds other than the charge.
type tally struct {
	unconfirmed usage // bounded when there are several replicas
	volume      int64 // bytes that the write rate has yet to see
}

// account returns the named group's account, up to date.
func (e *Enforcer) account(name []byte) *account {
	a := e.accounts[string(name)]
	if a == nil {
		a = &account{name: string(name)}
		e.accounts[a.name] = a
	}
	if a.epoch != e.epoch {
		was := a.limits
		a.epoch, a.limits = e.epoch, e.policy.Limits(a.name)
		e.settleFloor(a, was)
	}
	return a
}

func (e *Enforcer) used(a *account) usage {
	used, _ := e.ledger.Group(a.name)
	return used
}

func limitOf(l keyspace.Limits) usage { return usage{Bytes: l.MaxBytes, Keys: l.MaxKeys} }

func limitsSpace(l keyspace.Limits) bool {
	return l.MaxBytes != keyspace.NoLimit || l.MaxKeys != keyspace.NoLimit
}

// enforced reports whether the group can refuse a write.
func (a *account) enforced() bool {
	return a.limits.Mode == keyspace.Hard && (limitsSpace(a.limits) || a.limits.Rate.Per > 0)
}

func above(n, limit int64) bool { return limit != keyspace.NoLimit && n > limit }

func over(used, limit usage) bool {
	return above(used.Bytes, limit.Bytes) || above(used.Keys, limit.Keys)
}

// fits reports whether total is within ceiling wherever the write grows. An
// update is thus not blocked by max_keys.
func fits(total, growth, ceiling usage) bool {
	return (growth.Bytes <= 0 || !above(total.Bytes, ceiling.Bytes)) &&
		(growth.Keys <= 0 || !above(total.Keys, ceiling.Keys))
}

// queuedBefore reports whether a write that arrived before t waits for room.
func (a *account) queuedBefore(t *Ticket) bool { return len(a.queue) > 0 && a.queue[0].seq < t.seq }

func (a *account) enqueue(t *Ticket) {
	i, found := slices.BinarySearchFunc(a.queue, t, func(a, b *Ticket) int { return cmp.Compare(a.seq, b.seq) })
	if !found {
		a.queue = slices.Insert(a.queue, i, t)
		t.queues = append(t.queues, a)
	}
}

// leaveQueues takes t out of every queue and gives the next in line its turn.
func (t *Ticket) leaveQueues() {
	for _, a := range t.queues {
		a.queue = without(a.queue, t)
		a.wakeFirst()
	}
	t.queues = nil
}

func (a *account) wakeFirst() {
	if len(a.queue) > 0 {
		select {
		case a.queue[0].wake <- struct{}{}:
		default:
		}
	}
}

func without(tickets []*Ticket, t *Ticket) []*Ticket {
	if i := slices.Index(tickets, t); i >= 0 {
		return slices.Delete(tickets, i, i+1)
	}
	return tickets
}

// sweepAccounts forgets the accounts of groups that are gone. One whose write
// rate is still recovering stays, or emptying a group would refill its budget.
func (e *Enforcer) sweepAccounts() {
	now, kept := time.Now(), 0
	e.eachAccount(func(a *account) {
		if _, exists := e.ledger.Group(a.name); exists || len(a.held) > 0 || a.turn.open || !a.bucket.full(a.limits.Rate, now) {
			return
		}
		if now.Sub(a.active) < keepAbsent && kept < maxAbsent && len(a.name) <= maxAbsentName {
			kept++
			return
		}
		delete(e.accounts, a.name)
		delete(e.floors, a.name)
	})
}

// eachAccount calls visit with the lock held, and lets writes in now and then.
// It may miss an account that is made meanwhile.
func (e *Enforcer) eachAccount(visit func(*account)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	visited := 0
	for _, a := range e.accounts {
		visit(a)
		if visited++; visited%accountsAtOnce == 0 {
			e.unlocked(runtime.Gosched)
		}
	}
}
