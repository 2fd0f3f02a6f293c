package enforce

import (
	"bytes"
	"maps"
	"runtime"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// turn is what one revision did to one group.
type turn struct {
	open     bool
	before   usage
	tier     tier  // the lowest among the puts that grew
	volume   int64 // bytes that max_write_rate could have refused
	written  int64
	ours     bool // this proxy admitted it
	enforced bool // against a fresh ledger
}

// applyAtOnce is how many changes Apply records before it lets writes have the
// lock. One range delete can be a million.
const applyAtOnce = 1024

// Apply records whole revisions from the watch, in order.
func (e *Enforcer) Apply(changes []accounting.Change) {
	e.whole.Lock()
	defer e.whole.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.goLive()
	now := time.Now()
	for i, c := range changes {
		e.apply(c, now)
		e.midRevision = i+1 < len(changes) && changes[i+1].ModRevision == c.ModRevision
		if !e.midRevision {
			e.ledger.Reach(c.ModRevision)
			for _, a := range e.touched {
				e.endTurn(a, now)
			}
			e.touched = e.touched[:0]
		}
		if (i+1)%applyAtOnce == 0 {
			e.unlocked(runtime.Gosched)
		}
	}
	e.releasePassed()
	e.finishRounds()
}

func (e *Enforcer) apply(c accounting.Change, now time.Time) {
	// Accounts come first: one that is out of date takes its floor from the usage before.
	matches := e.policy.Rules.Match(c.Key, &e.matches)
	for _, m := range matches {
		if a := e.account(m.Group); !a.turn.open {
			a.turn = turn{open: true, before: e.used(a), tier: tierAlways}
			e.touched = append(e.touched, a)
		}
	}
	old := e.ledger.Apply(c)
	k := e.held[string(c.Key)]
	if c.Deleted {
		if k != nil {
			k.update(accounting.Entry{}, k.peak)
		}
		return
	}
	if k != nil {
		k.update(c.Entry, k.peak)
	}

	p, value := e.author(k, c, old), keyspace.Value{Terminating: c.Terminating}
	if p != nil {
		p.seen, value = true, p.value
	}
	hash := hashKey(c.Key)
	e.hot.record(c.Key, hash, c.Size, old.Size > 0, allHotKeys, now)
	for _, m := range matches {
		a := e.account(m.Group)
		a.hot.record(c.Key, hash, c.Size, old.Size > 0, groupHotKeys, now)
		a.turn.written += c.Size
		tier := kindOf(m.Object).tier(old, c.Size, value)
		if c.Size > old.Size {
			a.turn.tier = min(a.turn.tier, tier)
		}
		if p != nil && !p.exempt {
			a.turn.ours, a.turn.enforced = true, p.ticket.enforced
			if rated(old.Size, c.Size, tier) {
				a.turn.volume += c.Size
			}
		}
	}
	if p != nil && p.ticket.blocking {
		e.await(p.ticket, c.ModRevision)
	}
}

// author returns the reserved put that c most likely is, or nil.
func (e *Enforcer) author(k *heldKey, c accounting.Change, old accounting.Entry) *put {
	if k != nil {
		for p := k.reserved; p != nil; p = p.next {
			if !p.seen && (p.size == c.Size || p.keepsValue) && (p.guard == noGuard || p.guard == old.ModRevision) {
				return p
			}
		}
	}
	for _, p := range e.unnamed {
		if !p.seen && old.Size == 0 && bytes.HasPrefix(c.Key, []byte(p.key.name[:p.stem])) &&
			c.Size-int64(len(c.Key)) == p.size-int64(len(p.key.name)) {
			return p
		}
	}
	return nil
}

func (e *Enforcer) endTurn(a *account, now time.Time) {
	t, used := a.turn, e.used(a)
	a.turn.open, a.active = false, now
	if t.ours && a.limits.Mode == keyspace.Warn {
		e.warn(a, t, used, now)
	}
	// What is replayed after a restart was not written just now.
	if e.built {
		a.written += uint64(t.written)
		a.bucket.spend(a.limits.Rate, t.written, now)
		if stateOf(t.before, a.limits) == OK && stateOf(used, a.limits) != OK {
			e.notices.nearLimit(a, used)
		}
	}
	e.moveFloor(a, t, used)
	a.wakeFirst()
}

// warn counts a write that hard mode would have refused. It is judged here, from
// the watch, because only here is the answer exact without delaying the write.
func (e *Enforcer) warn(a *account, t turn, used usage, now time.Time) {
	growth, ceiling := used.Sub(t.before), ceilingAbove(limitOf(a.limits), a.limits, t.tier)
	var r *Refusal
	if !fits(used, growth, ceiling) {
		r = e.refuse(a, t.before, usage{}, growth, ceiling)
	} else if rate := a.limits.Rate; rate.Per > 0 && t.volume > 0 {
		if level := a.bucket.level(rate, now); level < cost(rate, t.volume) {
			r = e.refuseRate(a, level, t.volume)
		}
	}
	if r != nil {
		a.warned++
		e.notices.violation(a, r, a.warned)
	}
}

// Replace takes over index, a scan of etcd at revision, as the new ledger.
func (e *Enforcer) Replace(index *accounting.Index, revision int64) {
	e.rebuilding.Lock()
	defer e.rebuilding.Unlock()
	policy := e.Policy()
	next := accounting.NewLedger(policy.Rules, index, revision)
	var full []string
	for name, used := range next.Groups() {
		if limits := policy.Limits(name); hasFloor(limits) && over(used, limitOf(limits)) {
			full = append(full, name)
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	e.goLive()
	e.carryFloors(full, next)
	e.ledger, e.loaded, e.live = next, true, true
	e.newEpoch()
	e.releasePassed()
	e.finishRounds()
}

// Snapshot returns a clone of the ledger's index, or nil if there is none yet.
func (e *Enforcer) Snapshot() (*accounting.Index, int64) {
	e.whole.Lock()
	defer e.whole.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.loaded {
		return nil, 0
	}
	return e.ledger.Index().Clone(), e.ledger.Revision()
}

// State returns what a checkpoint keeps, and false if there is no ledger yet.
func (e *Enforcer) State() (accounting.State, bool) {
	e.whole.Lock()
	defer e.whole.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	return accounting.State{
		Index:    e.ledger.Index().Clone(),
		Revision: e.ledger.Revision(),
		Floors:   maps.Clone(e.floors),
		Quotas:   e.policy.Quotas,
	}, e.loaded
}

// Restore starts from a checkpoint, before the follower runs. A nil Index
// restores only the floors and quotas.
func (e *Enforcer) Restore(s accounting.State) {
	e.rebuilding.Lock()
	defer e.rebuilding.Unlock()
	var next *accounting.Ledger
	if s.Index != nil {
		next = accounting.NewLedger(e.Policy().Rules, s.Index, s.Revision)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if next != nil {
		e.ledger, e.loaded = next, true
	}
	maps.Copy(e.floors, s.Floors)
	e.policy.Quotas = maps.Clone(s.Quotas)
	e.newEpoch()
}

func (e *Enforcer) goLive() {
	if !e.live && e.loaded {
		e.live = true
		e.newEpoch()
	}
}
