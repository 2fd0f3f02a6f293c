package brake

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// State is the Level, the sample that it rests on, and what ends it if it is tight.
type State struct {
	Level
	Database accounting.Database
	Remedy   Remedy

	tombstones, promised, copies, unexplained int64
}

// State returns how full etcd is.
func (b *Brake) State() State { return b.state(0) }

func (b *Brake) state(cost int64) State {
	held := b.ledger.Contents()
	s := State{Level: b.level(cost), Database: b.database, tombstones: held.Tombstones, promised: b.promises.unspent}
	if s.Room = max(s.Room, 0); !b.known {
		return s
	}
	if s.Fragmented && b.untilLarge >= b.reach(cost) {
		s.copies = b.copies.bytes()
	}
	if b.suspect() {
		s.unexplained = b.unexplained
	}
	s.Remedy.Delete = b.untilTight+b.compactable() <= s.tombstones+s.promised
	s.Remedy.Defragment = s.Fragmented || b.untilLarge < b.reach(cost)
	return s
}

// compactable returns how much less would be in use after a compaction. What is
// unexplained is mostly pages that stay partly empty, unless there is much of it.
func (b *Brake) compactable() int64 {
	held := b.ledger.Contents()
	if held.HistoryComplete && !b.suspect() {
		return held.Weight.History
	}
	return held.Weight.History + b.unexplained
}

// Fullness gives the figures that make etcd tight.
func (s State) Fullness() string {
	size := keyspace.FormatSize
	if m, _ := s.Database.Largest(); s.Fragmented && s.copies == 0 {
		return fmt.Sprintf("its file takes %s of its quota of %s, and is growing", size(m.Size), size(m.Quota))
	}
	m, _ := s.Database.Fullest()
	text := fmt.Sprintf("%s of its quota of %s is in use", size(m.InUse), size(m.Quota))
	const leastNamed = 50 // parts of the quota
	for _, kept := range [...]struct {
		bytes int64
		words string
	}{{s.tombstones, "deleting its keys would take"}, {s.promised, "min_bytes keeps"}, {s.copies, "the next compaction will copy"}} {
		if kept.bytes > m.Quota/leastNamed {
			text += fmt.Sprintf(", %s %s more", kept.words, size(kept.bytes))
		}
	}
	return text
}

// Advice words the remedy.
func (s State) Advice() string { return s.advice("keys") }

func (s State) advice(keys string) string {
	advice := "ask an administrator to compact etcd"
	if s.Remedy.Defragment {
		advice = "ask an administrator to compact and defragment etcd"
	}
	if s.Remedy.Delete {
		advice = "delete " + keys + ", and then " + advice
	}
	if s.unexplained > 0 {
		advice += fmt.Sprintf(" (%s is neither keys nor their history: look for leases, and for a snapshot download that has stalled)", keyspace.FormatSize(s.unexplained))
	}
	return advice
}

const (
	// A write that was held back is reported for this long, while it still would be.
	heldFor = 15 * time.Minute
	// One that only waited for a sample is reported for this long.
	burstFor = 10 * time.Second
	mostHeld = 1024
)

// Note records that a client's write was held back for c, or would have been in hard mode.
func (b *Brake) Note(c *Cause) {
	last := b.held[c.Group]
	if last != nil && c.Reason >= Burst && last.Reason < Burst && b.Now.Sub(last.at) < burstFor {
		return // which says more
	}
	if last == nil && len(b.held) == mostHeld {
		for group := range b.held { // any one
			delete(b.held, group)
			break
		}
	}
	b.held[c.Group] = c
}

// Held returns, in the order of their groups, why the writes that were noted lately
// would be held back now.
func (b *Brake) Held() (causes []*Cause) {
	maps.DeleteFunc(b.held, func(_ string, c *Cause) bool { return b.Now.Sub(c.at) > heldFor })
	for _, c := range b.held {
		if c.Reason >= Burst && b.Now.Sub(c.at) < burstFor {
			causes = append(causes, c)
		} else if now := b.causeNow(c.write()); now != nil {
			causes = append(causes, now)
		}
	}
	slices.SortFunc(causes, func(a, b *Cause) int { return cmp.Compare(a.Group, b.Group) })
	return causes
}

// Explain returns why a put of key would be held back now, or nil. size is that of
// its present version. If a larger put of the key was noted, that is the one weighed.
func (b *Brake) Explain(key []byte, size int64) *Cause {
	groups := b.ledger.Rules().GroupsOf(key, &b.matches)
	p := Put{Key: string(key), Group: string(groups[keyspace.Innermost(groups)].Group), Size: max(size, int64(len(key)))}
	p.Cost = accounting.Cost(p.Size)
	if c := b.held[p.Group]; c != nil && (c.Key == p.Key || size == 0) && c.claim.Cost > p.Cost {
		p.Size, p.Cost = c.claim.Size, c.claim.Cost
	}
	return b.causeNow(Write{Puts: []Put{p}})
}

func (b *Brake) causeNow(w Write) *Cause {
	wanted := b.wanted
	c := b.Weigh(&w).Cause
	if b.wanted = wanted; c == nil || c.Reason >= Burst {
		return nil
	}
	return c
}

// Heavy reports whether the group is held back for its own weight.
func (b *Brake) Heavy(group string) bool {
	level, weight := b.level(0), b.takenBy(group).sum()
	if kept := b.promises.kept[group]; kept > 0 {
		weight = min(weight, -b.unspentOf(group, kept))
	}
	if level.Tight && weight > max(level.Room, b.trickleSize()) {
		return true
	}
	// It may be too heavy only with a write as large as its last.
	last := b.held[group]
	if last == nil || last.Reason != Heavy {
		return false
	}
	now := b.causeNow(last.write())
	return now != nil && now.Reason == Heavy
}

func (c *Cause) write() Write { return Write{Puts: []Put{c.claim.Put}, Grant: c.claim.grant} }
