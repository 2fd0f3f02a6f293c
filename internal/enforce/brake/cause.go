package brake

import (
	"fmt"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Reason is why a write does not go. The package's doc explains each.
type Reason uint8

// The reasons.
const (
	Heavy Reason = iota + 1
	Stale
	Burst
	Recount
	TooLarge
)

// Cause is why a write does not go, with the figures of that moment.
type Cause struct {
	Reason
	Group, Key string
	Spared     bool // the write may not be refused
	Old        bool // the figures are too old to refuse on

	cost     int64
	unborn   bool
	weight   accounting.Weight
	level    Level
	database accounting.Database
}

func (b *Brake) cause(reason Reason, p *Put) *Cause {
	weight, _ := b.Ledger.Weight(p.Group)
	return &Cause{reason, p.Group, p.Key, p.Spared, b.Now.Sub(b.sampledAt) > maxFigureAge, p.Cost, p.Unborn, weight, b.level(p.Cost), b.database}
}

// String words the cause for the client that gets it.
func (c *Cause) String() string {
	switch c.Reason {
	case Burst, Recount:
		return "etcd is filling fast, and earlier writes have yet to show in its size"
	case TooLarge:
		return "etcd's file has no room for a write this large; delete the key or write less, or ask an administrator to compact and defragment etcd"
	}
	size := keyspace.FormatSize
	member, _ := c.database.Fullest()
	full := fmt.Sprintf("%s of its quota of %s is in use", size(member.InUse), size(member.Quota))
	remedy := "compaction frees history, and what is deleted is freed by the next compaction; write less, or ask an administrator to compact etcd"
	if c.level.Fragmented || !c.level.Tight || member.Size >= member.Quota {
		member, _ = c.database.Largest()
		full = fmt.Sprintf("its file takes %s of its quota of %s", size(member.Size), size(member.Quota))
		remedy = "write less, or ask an administrator to compact and defragment etcd"
	}
	if !c.level.Tight && member.Size < member.Quota/2 {
		return fmt.Sprintf("with the writes under way, this one could fill etcd (%s); write less at once", full)
	}
	holds := "takes no first key of a new group"
	if !c.unborn {
		holds = fmt.Sprintf("this group holds %s of live data and %s of history, overhead included", size(c.weight.Live), size(c.weight.History))
	}
	return fmt.Sprintf("etcd is nearly full (%s), and %s; %s", full, holds, remedy)
}
