package judge

import (
	"fmt"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// This file puts writes to the brake, and carries out its answers.

// BrakeSetting is the Setting of the brake's refusals.
const BrakeSetting = "database"

// Brake returns the brake, to read.
func (j *Judge) Brake() *brake.Brake { return j.brake }

// WantsSample reports whether etcd's members should be sampled now.
func (j *Judge) WantsSample() bool { return j.brake.WantsSample() }

// Sampled gives the result of a sample.
func (j *Judge) Sampled(db accounting.Database) {
	j.ledger.Compact(db.Compacted)
	j.ready.Upheaval = j.brake.Sampled(db) || j.ready.Upheaval
}

func (j *Judge) braking() bool { return j.brake.Hard() }

// NewLeaseTicket returns a ticket for granting a lease on the numbered
// connection. It ends with its verdict, which is never an error.
func NewLeaseTicket(connection uint64) *Ticket {
	t := &Ticket{Authorized: true}
	grant := brake.Put{Group: fmt.Sprint("(leases)/", connection), Size: accounting.LeaseSize, Cost: accounting.LeaseCost, Spared: true}
	t.branches[0] = branch{ticket: t, write: brake.Write{Grant: true, Puts: []brake.Put{grant}}}
	return t
}

// decideLease lets a grant that has waited MaxWait for a sample go without.
func (j *Judge) decideLease(t *Ticket) Need {
	b := &t.branches[0]
	if j.braking() {
		if need, _ := j.askBrake(b); need != Nothing {
			j.park(t, b)
			return need
		}
	} else if v := j.brake.Weigh(&b.write); v.Answer == brake.Pace {
		t.Paced = []string{v.Cause.Group}
		j.brake.Note(v.Cause)
	}
	j.brake.Admit(&b.write)
	j.Release(t)
	return Nothing
}

// describe tells the brake's Write what puts would add to etcd's file.
func (j *Judge) describe(w *brake.Write, puts ...*put) *brake.Write {
	w.Puts = w.Puts[:0]
	for _, p := range puts {
		before, size := p.before(), p.written()
		m, system := p.key.members[p.key.innermost], p.exempt || p.key.kind.SystemLease(size) && !p.keepsValue
		class := max(m.account.limits.Class(m.kind, before.Size, size, before.Terminating, p.value), p.key.kind.Class(before.Size, size, before.Terminating, p.value))
		w.Puts = append(w.Puts, brake.Put{
			Key: p.key.name, Group: m.account.name, Size: size, Cost: j.worstCost(p),
			Spared: system || size < before.Size || class >= keyspace.Vital, System: system,
		})
	}
	return w
}

// spareIfFreeing spares the puts of a branch that frees more than it puts in each of
// their groups. ok is false if its deletes must be located first.
func (j *Judge) spareIfFreeing(b *branch) (spared, ok bool) {
	checked := map[*account]bool{}
	for _, p := range b.puts {
		a := p.key.members[p.key.innermost].account
		if checked[a] {
			continue
		}
		checked[a] = true
		if frees, ok := j.freesMore(&demand{branch: b, account: a}); !frees {
			return false, ok
		}
	}
	for i := range b.write.Puts {
		b.write.Puts[i].Spared = true
	}
	return true, true
}

// A key's first few puts with ignore_value are taken at their word. Any more, and
// another replica could make each of them as large as etcd allows by default.
const (
	trustedKeepers = 4
	largestValue   = 3 << 19
)

// worstCost allows for ignore_value, which copies whatever the key holds when it
// runs. Such a put costs as much as the largest that is under way, and a put that
// makes the key larger pays for those that may run after it.
func (j *Judge) worstCost(p *put) int64 {
	k, size := p.key, p.written()
	largest := max(p.before().Size, k.peak)
	switch {
	case p.keepsValue && k.keepers >= trustedKeepers && j.brake.Proxies(1) > 1:
		return accounting.Cost(max(largest, largestValue))
	case p.keepsValue:
		return accounting.Cost(largest)
	}
	return accounting.Cost(size) + k.keepers*max(0, accounting.Cost(size)-accounting.Cost(largest))
}

// askBrake says what stands between b and etcd's file.
func (j *Judge) askBrake(b *branch) (Need, error) {
	t, v := b.ticket, j.brake.Weigh(&b.write)
	c := v.Cause
	switch {
	case v.Answer == brake.Go && !v.Trickles:
		return Nothing, nil
	case !t.Authorized: // or anyone could spend a group's turns, or the trickle
		return Authorization, nil
	case v.Answer == brake.Go:
		return Nothing, nil
	case !c.Spared:
		if spared, ok := j.spareIfFreeing(b); !ok {
			return Locate, nil
		} else if spared {
			return j.askBrake(b)
		}
	}
	if v.Answer == brake.Refuse && !c.Old && !j.Reached(t.read) { // the write may be a shrink after all
		return CatchUp, nil
	}
	switch j.brake.Note(c); {
	case v.Answer == brake.Pace:
		joined, ok := j.brake.Queue(&b.write, c)
		if !ok {
			return Nothing, &Unavailable{Group: c.Group, Reason: "too many large writes already wait for their turn: " + c.String()}
		}
		if joined {
			if c.Reason != brake.Burst {
				t.Paced = append(t.Paced, c.Group)
			}
			return j.askBrake(b) // its turn may have come at once
		}
	case v.Answer == brake.Refuse && !c.Old:
		return Nothing, brakeRefusal(c)
	case t.late && (!c.Spared || c.Reason == brake.TooLarge || b.write.Grant):
		return Nothing, &Unavailable{Group: c.Group, Reason: c.String()}
	}
	return Turn, nil
}

func brakeRefusal(c *brake.Cause) *Refusal {
	return &Refusal{Group: c.Group, Setting: BrakeSetting, Key: c.Key, reason: c.String}
}

// warnOfBrake notes what a hard brake would have done with a put that the watch shows.
func (j *Judge) warnOfBrake(p *put) {
	v := j.brake.Weigh(j.describe(&j.watched, p))
	if v.Answer < brake.Pace || v.Cause.Reason == brake.Burst {
		return
	}
	j.brake.Note(v.Cause)
	if s := &j.accounts[v.Cause.Group].applying; v.Answer == brake.Pace {
		s.paced = true
	} else {
		s.refusal = brakeRefusal(v.Cause)
	}
}
