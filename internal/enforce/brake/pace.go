package brake

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// paceSpan is how long the rest of the file lasts at the pace. Kubernetes
	// compacts within it.
	paceSpan = 10 * time.Minute

	// A write that waits keeps its request in memory, so few large ones may.
	largeWrite               = 200 << 10
	largeInGroup, largeInAll = 4, 16
)

// pace slows what is held back but may not be refused: shrinks, and what Kubernetes
// needs in order to delete. Each adds a whole version to the history, so a loop of
// them would fill etcd as well as any other.
//
// The groups that wait earn equal parts of the pace, and a write goes once its
// group has earned its price. Paying afterwards would be simpler, but one large
// write would then stall its group's small ones for minutes. This way the
// smallest goes first.
//
// A control plane's own leases must be on time whatever its tenants do, yet a flood
// of them fills etcd too. They have a pace of their own, which clusters share
// equally, and go in the order of arrival: an ordinary renewal then waits for no
// more than one write from each of the flood's clients.
//
// No compaction frees a lease, so connections that grant many get only as much as
// the trickle.
type pace struct {
	groups, clusters, connections queues
	shared                        time.Time
}

// queues has those in which writes wait, by name.
type queues map[string]*queue

type queue struct {
	earned  int64
	waiting []*turn
}

type turn struct {
	price      int64
	paid, left bool
}

func (w *Write) paid(group string) bool { return w.turns[group] != nil && w.turns[group].paid }

func (w *Write) leaveQueues() {
	for _, t := range w.turns {
		t.left = true
	}
}

// Queue follows a verdict of Pace. It reports whether w is new in the cause's
// queue, and is not ok if too many large writes wait already.
func (b *Brake) Queue(w *Write, c *Cause) (joined, ok bool) {
	if w.turns[c.Group] != nil {
		return false, true
	}
	all, name, t := b.pace.groups, c.Group, &turn{price: c.claim.footprint}
	if c.claim.System {
		root, _ := b.ledger.Rules().Locate([]byte(c.Key), &b.matches)
		all, name = b.pace.clusters, string(root)
	} else if w.Grant {
		all = b.pace.connections
	}
	q := cmp.Or(all[name], new(queue))
	switch {
	case b.goesFree(c):
		t.paid = true
	case len(q.waiting) == 0 && q.earned >= t.price:
		t.paid, q.earned = true, q.earned-t.price
	case t.price > largeWrite && (q.large() >= largeInGroup || all.large() >= largeInAll):
		return false, false
	default:
		all[name], q.waiting = q, append(q.waiting, t)
	}
	if w.turns == nil {
		w.turns = map[string]*turn{}
	}
	w.turns[c.Group] = t
	return true, true
}

// goesFree lets one write of a group in each paceSpan go at once, if the room can
// spare it. A single large shrink would otherwise wait for minutes.
func (b *Brake) goesFree(c *Cause) bool {
	_, exists := b.ledger.Group(c.Group)
	if !exists || c.Reason == Crowded || b.unconfirmedBytes()+(b.Replicas+1)*c.claim.Cost > c.Room {
		return false
	}
	s := b.source(c.Group)
	if b.Now.Sub(s.wentFree) < paceSpan {
		return false
	}
	s.wentFree = b.Now
	return true
}

func (q *queue) large() (n int) {
	for _, t := range q.waiting {
		if t.price > largeWrite && !t.left {
			n++
		}
	}
	return n
}

func (all queues) large() (n int) {
	for _, q := range all {
		n += q.large()
	}
	return n
}

// rest returns what is left of the file for what may not be refused.
func (b *Brake) rest() int64 {
	if b.untilLarge < 0 {
		return min(b.untilFull-b.promises.unspent, b.gap)
	}
	return b.untilFull - b.promises.unspent
}

// sharePace gives out what has been earned since the last Tick.
func (b *Brake) sharePace() (due bool) {
	elapsed := float64(min(b.Now.Sub(b.pace.shared), time.Second)) / float64(paceSpan)
	if b.pace.shared = b.Now; !b.known {
		return false
	}
	b.trickled = max(0, b.trickled-max(1, part(b.trickleSize(), elapsed)))
	for _, q := range b.pace.groups {
		slices.SortStableFunc(q.waiting, func(a, b *turn) int { return cmp.Compare(a.price, b.price) })
	}
	// Tombstones may claim all that is left, but the pace must not stop for them.
	forGroups, ours := max(b.rest()-b.ledger.Contents().Tombstones, b.trickleSize()), elapsed/float64(b.Proxies(1))
	due = b.pace.groups.share(part(forGroups, ours))
	due = b.pace.connections.share(part(b.trickleSize(), ours)) || due
	return b.pace.clusters.share(part(b.rest(), ours)) || due
}

func (all queues) share(earned int64) (due bool) {
	each := max(1, earned/int64(max(len(all), 1)))
	maps.DeleteFunc(all, func(_ string, q *queue) bool {
		// What is left over stays for one more Tick, for the next write of the same client.
		q.waiting = slices.DeleteFunc(q.waiting, func(t *turn) bool { return t.left })
		if len(q.waiting) == 0 {
			return true
		}
		for q.earned += each; len(q.waiting) > 0 && q.waiting[0].price <= q.earned; due = true {
			t := q.waiting[0]
			t.paid, q.earned, q.waiting = true, q.earned-t.price, q.waiting[1:]
		}
		return false
	})
	return due
}
