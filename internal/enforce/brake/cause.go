package brake

import (
	"fmt"
	"strings"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Reason is why a write does not go. The package's doc explains each.
type Reason uint8

// The reasons.
const (
	Heavy Reason = iota + 1
	Crowded
	NoRoom
	TooLarge
	Stale
	Burst
	Recount
)

func (r Reason) String() string {
	return [...]string{Heavy: "heavy", Crowded: "crowd", NoRoom: "no_room", TooLarge: "file", Stale: "stale", Burst: "burst", Recount: "burst"}[r]
}

// Remedy is what lets a write pass. A compaction is part of each, since nothing
// else frees what was deleted.
type Remedy struct{ Delete, Defragment bool }

// Cause is why a write does not go, with the figures of that moment. The refusal,
// the reports and the metrics all tell this one.
type Cause struct {
	Reason
	Group, Key string
	Spared     bool // the write may not be refused
	Old        bool // the figures are too old to refuse on
	State

	claim claim
	blame blame
	at    time.Time
}

func (b *Brake) cause(why blame, c *claim) *Cause {
	cause := &Cause{
		Reason: why.Reason, Group: c.Group, Key: c.Key, Spared: c.Spared || b.stale, Old: b.Now.Sub(b.sampledAt) > maxFigureAge,
		State: b.state(c.whole), claim: *c, blame: why, at: b.Now,
	}
	cause.claim.puts = nil
	// What would be left in the way after a compaction.
	room := b.untilRoomEnds + b.compactable() - cause.tombstones - cause.promised
	large := (b.Replicas+leafRecords-1)*c.whole > b.untilFull+b.compactable()
	cause.Remedy.Delete = large || cause.Remedy.Delete && why.taken.growth+2*b.Replicas*c.Cost > room
	cause.Remedy.Defragment = cause.Remedy.Defragment || b.reach(c.whole) > b.spaceFor(c.Size, c.whole)
	return cause
}

// Who names whoever is held back: a group, a crowd, or the connections that grant leases.
func (c *Cause) Who() string {
	switch {
	case c.claim.grant:
		return "(leases)"
	case c.Reason == Crowded:
		return c.blame.crowd
	}
	return c.Group
}

// Why says what is the matter.
func (c *Cause) Why() string {
	size, took := keyspace.FormatSize, c.blame.taken
	amounts := fmt.Sprintf("%s of history and %s of new data", size(took.history), size(took.growth))
	switch {
	case took.growth == 0:
		amounts = size(took.history) + " of history"
	case took.history == 0:
		amounts = size(took.growth) + " of new data"
	}
	room, full := size(max(c.Room, 0)), "etcd is nearly full ("+c.Fullness()+"), and "
	switch c.Reason {
	case Heavy:
		return fmt.Sprintf("%sthis group has added %s, overhead included, which with this write is more than the %s of room that is left", full, amounts, room)
	case Crowded:
		return fmt.Sprintf("%s%s have together added %s, overhead included, against %s of room that is left", full, c.crowd(), amounts, room)
	case NoRoom:
		if c.claim.grant {
			return full + "one connection grants many leases"
		}
		return fmt.Sprintf("%sthe %s of room that is left is too little for a write of %s", full, room, size(c.claim.Size))
	case TooLarge:
		member, _ := c.Database.Largest()
		text := fmt.Sprintf("its file takes %s of its quota of %s", size(member.Size), size(member.Quota))
		if member.Size < member.Quota/2 {
			text = "etcd is not full (" + text + "), but"
		} else {
			text = "etcd is nearly full (" + text + "), and"
		}
		return fmt.Sprintf("%s has no room for a write this large: one of %s could fill etcd, with the records that its commit copies", text, size(c.claim.Size))
	case Stale:
		return full + "the proxy cannot tell who fills it until it has caught up with etcd"
	}
	return "etcd is filling fast, and earlier writes have yet to show in its size"
}

func (c *Cause) crowd() string {
	switch name := keyspace.Shorten(c.blame.crowd); {
	case name == newborns:
		return fmt.Sprintf("%d groups that are new since it became so", c.blame.groups)
	case strings.HasPrefix(name, "/"):
		return fmt.Sprintf("the objects under %s in %d groups", name, c.blame.groups)
	default:
		return fmt.Sprintf("%d groups within %s", c.blame.groups, name)
	}
}

// Slows reports whether the write waits, and is not refused.
func (c *Cause) Slows() bool { return c.Spared || c.Reason >= Stale }

// RemedyName spells the remedy for a label.
func (c *Cause) RemedyName() string {
	name := "compact"
	switch {
	case c.Reason >= Stale:
		return "wait"
	case c.claim.grant:
		return "revoke"
	case c.Remedy.Delete:
		name = "delete_compact"
	}
	if c.Remedy.Defragment {
		name += "_defragment"
	}
	return name
}

// Advice words the remedy.
func (c *Cause) Advice() string {
	switch {
	case c.Reason == Stale:
		return "wait for that"
	case c.Reason == Burst || c.Reason == Recount:
		return "write more slowly"
	case c.claim.grant:
		return "revoke leases that are no longer needed"
	case c.Reason == Heavy:
		return c.advice("keys of this group")
	case c.Reason == Crowded:
		return c.advice("keys that they added")
	case c.Reason == TooLarge:
		return "write less at once, or " + c.advice("keys")
	}
	return c.advice("keys")
}

// String words the cause for the client that gets it.
func (c *Cause) String() string { return c.Why() + "; " + c.Advice() }
