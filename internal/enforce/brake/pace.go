package brake

import (
	"cmp"
	"slices"
	"time"
)

const (
	// paceSpan is how long the rest of the file lasts at the pace. Kubernetes
	// compacts within it.
	paceSpan = 10 * time.Minute

	// A write that waits keeps its request in memory, so few large ones may.
	largeWrite               = 256 << 10
	largeInGroup, largeInAll = 4, 16
)

// pace slows the writes of heavy groups that must never be refused: shrinks, and
// what Kubernetes needs in order to delete. Each adds a whole version to the
// history, so a loop of them would fill etcd as well as any other.
//
// The groups that wait earn equal parts of the pace, and a write goes once its
// group has earned its cost. Paying afterwards would be simpler, but one large
// write would then stall its group's small ones for minutes. This way the
// smallest goes first.
type pace struct {
	queues []*queue // with writes that wait
	shared time.Time
}

// queue is one source's part in the pace.
type queue struct {
	earned   int64
	waiting  []*turn
	wentFree time.Time // when a write last went without paying
}

type turn struct {
	cost       int64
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
	q, t := &b.source(c.Group).queue, &turn{cost: c.cost}
	// A group that has been quiet need not wait, if the room can spare it.
	if !w.Grant && b.Now.Sub(q.wentFree) >= paceSpan && b.unconfirmedBytes()+(b.Replicas+1)*t.cost <= c.level.Room {
		q.wentFree, q.earned = b.Now, q.earned+t.cost
	}
	if t.cost > largeWrite && (largeIn(q) >= largeInGroup || largeIn(b.pace.queues...) >= largeInAll) {
		return false, false
	}
	if w.turns == nil {
		w.turns = map[string]*turn{}
	}
	if w.turns[c.Group], t.paid = t, q.earned >= t.cost; t.paid {
		q.earned -= t.cost
	} else if q.waiting = append(q.waiting, t); len(q.waiting) == 1 {
		b.pace.queues = append(b.pace.queues, q)
	}
	return true, true
}

func largeIn(queues ...*queue) (n int) {
	for _, q := range queues {
		for _, t := range q.waiting {
			if t.cost > largeWrite && !t.left {
				n++
			}
		}
	}
	return n
}

// sharePace gives out what the pace has earned since the last Tick.
func (b *Brake) sharePace() (due bool) {
	elapsed := min(b.Now.Sub(b.pace.shared), time.Second)
	if b.pace.shared = b.Now; len(b.pace.queues) == 0 || !b.known {
		return false
	}
	rest := b.untilFull - b.Ledger.Contents().Tombstones
	if b.untilLarge < 0 {
		rest = min(rest, b.gap)
	}
	each := max(1, part(rest, float64(elapsed)/float64(paceSpan))/(b.Replicas*int64(len(b.pace.queues))))
	b.pace.queues = slices.DeleteFunc(b.pace.queues, func(q *queue) bool {
		if q.waiting = slices.DeleteFunc(q.waiting, func(t *turn) bool { return t.left }); len(q.waiting) > 0 {
			q.earned += each
		}
		slices.SortStableFunc(q.waiting, func(a, b *turn) int { return cmp.Compare(a.cost, b.cost) })
		for len(q.waiting) > 0 && q.waiting[0].cost <= q.earned {
			t := q.waiting[0]
			t.paid, q.earned, q.waiting, due = true, q.earned-t.cost, q.waiting[1:], true
		}
		return len(q.waiting) == 0
	})
	return due
}
