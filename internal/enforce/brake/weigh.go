package brake

import (
	"cmp"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// Write is all that one request may put, or a lease grant.
type Write struct {
	Puts  []Put
	Grant bool

	turns    map[string]*turn // by group
	trickles int64            // what it takes from the trickle, by the last Weigh
}

// Put is one key's part in a Write.
type Put struct {
	Key    string
	Group  string // the key's innermost
	Size   int64
	Cost   int64 // the most that it adds to the file
	Spared bool  // it may not be refused
	System bool  // and keeps a control plane alive

	source *source // while it is admitted
}

// Answer is what should happen to a write.
type Answer uint8

// The answers. Of several, the one that is listed last counts.
const (
	Go     Answer = iota
	Wait          // ask again after the next sample
	Pace          // call Queue, and ask again when Tick says so
	Refuse        // unless the cause's figures are Old
)

// Verdict is an answer, and unless that is Go, its cause.
type Verdict struct {
	Answer
	Cause *Cause
	// Trickles says that the write takes from the trickle, if it is admitted.
	Trickles bool
}

// claim is the sum of a write's puts in one group.
type claim struct {
	Put
	puts      []Put
	grant     bool
	footprint int64
	whole     int64 // the cost of the write, in all groups
}

// Weigh says what hard mode does with w now. It may reorder w's puts.
func (b *Brake) Weigh(w *Write) (v Verdict) {
	// Under NOSPACE, etcd's own answer is the one that a client should get.
	if w.trickles = 0; !b.known || b.noSpace {
		return v
	}
	var whole int64
	for _, p := range w.Puts {
		whole += p.Cost
	}
	slices.SortStableFunc(w.Puts, func(a, b Put) int { return cmp.Compare(a.Group, b.Group) })
	for rest := w.Puts; len(rest) > 0; {
		c := claim{Put: Put{Key: rest[0].Key, Group: rest[0].Group, Spared: true, System: true}, grant: w.Grant, whole: whole}
		n := 0
		for ; n < len(rest) && rest[n].Group == c.Group; n++ {
			p := &rest[n]
			c.Size, c.Cost, c.footprint = c.Size+p.Size, c.Cost+p.Cost, c.footprint+accounting.Footprint(p.Size)
			c.Spared, c.System = c.Spared && p.Spared, c.System && p.System
		}
		c.puts, rest = rest[:n], rest[n:]
		if answer, why := b.weigh(w, &c); answer > v.Answer {
			v.Answer, v.Cause = answer, b.cause(why, &c)
		}
	}
	v.Trickles = w.trickles > 0
	b.wanted = b.wanted || v.Answer != Go && b.Hard() // the next sample may let go
	return v
}

func (b *Brake) weigh(w *Write, c *claim) (Answer, blame) {
	level, space := b.level(c.whole), b.spaceFor(c.Size, c.whole)
	fits := b.reach(c.whole) <= space
	// A write that is paid for takes nobody's room, so only the file can hold it up.
	paid := w.paid(c.Group)
	if level.Tight && !paid {
		why := b.blame(c, level.Room)
		if paid = why.Reason != 0 && b.trickles(c, why, level.Room, w.trickles); paid {
			w.trickles += c.footprint
		} else if why.Reason != 0 && (c.Spared || b.stale) {
			return Pace, why
		} else if why.Reason != 0 && fits {
			if b.recount.commits == 0 || !b.mayBeFreed(c) {
				return Refuse, why
			}
			if b.unconfirmedBytes() > 0 {
				return Wait, blame{Reason: Recount}
			}
		}
	}
	switch {
	case !fits && !c.Spared && !b.stale:
		return Refuse, blame{Reason: TooLarge}
	case !fits:
		return Wait, blame{Reason: TooLarge}
	case b.couldOverflow(c, space):
		return Wait, blame{Reason: Burst}
	case paid || !b.takesTheRoom(c, level.Room):
		return Go, blame{}
	case c.System: // which would wait among its group's flood, in no order
		return Pace, blame{Reason: Burst}
	}
	return Wait, blame{Reason: Burst}
}

// blame is why a claim is more than the room can give it.
type blame struct {
	Reason        // 0 if it is not
	crowd  string // for Crowded
	groups int64  // that have a part in it
	taken  taken  // by the group, or by that crowd
}

// blame weighs c against room. The write itself counts twice, as what it adds to its
// group and as what it takes from the room, so that no single one takes it all.
func (b *Brake) blame(c *claim, room int64) blame {
	switch {
	case c.grant: // no group can be said to have taken the leases
		return blame{Reason: NoRoom}
	case b.stale:
		return blame{Reason: Stale}
	}
	unspent, promised := b.promiseFor(c)
	if promised && c.footprint <= unspent {
		return blame{}
	}
	own := b.takenBy(c.Group)
	weight, write := own.sum(), 2*b.Replicas*c.Cost
	if promised { // only what lies beyond its promise was taken from the room
		weight = min(weight, max(0, -unspent))
	}
	switch {
	case weight+write <= room:
		return b.crowded(c, weight, room)
	case weight > write && room > 0:
		return blame{Reason: Heavy, taken: own}
	}
	return blame{Reason: NoRoom, taken: own}
}

// mayBeFreed reports whether c would pass if etcd had nothing in use but what the
// ledger knows of, as it may after a compaction that the samples do not show yet.
func (b *Brake) mayBeFreed(c *claim) bool {
	return b.untilTight+b.unexplained > b.ledger.Contents().Tombstones+b.promises.unspent ||
		b.blame(c, b.level(c.whole).Room+b.unexplained).Reason == 0
}
