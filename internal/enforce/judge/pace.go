package judge

import (
	"cmp"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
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
//
// A stale ledger cannot say who is heavy, or what is a shrink. While etcd is
// tight, every write is then paced, and none is refused.
type pace struct{ ofDatabase }

// pacing is a group's part in the pace.
type pacing struct {
	earned  int64
	waiting []*turn
	free    time.Time // when a write last went without paying
}

// turn is one demand's place in the pace.
type turn struct {
	ticket *Ticket
	cost   int64
	paid   bool
}

func (pace) weigh(j *Judge, p *put, a *account, class keyspace.Class) int64 {
	if cost, spared := j.cost(p, a, class); spared {
		return cost
	}
	return 0
}

// paces reports whether d's write is one that waits for its turn.
func (j *Judge) paces(d *demand) bool {
	cost := d.asks[headroomLimit]
	if cost == 0 || !j.file.holdsBack() {
		return false
	}
	if j.Stale() {
		return j.brakeFor(cost).Tight
	}
	return d.asks[paceLimit] == cost && j.heavy(d)
}

func (pace) check(j *Judge, d *demand, _, _ int64) (Need, error) {
	if !j.paces(d) {
		return Nothing, nil
	}
	if !d.ticket().Authorized { // or anyone could spend a group's turns
		return Authorization, nil
	}
	a, cost := d.account, d.asks[headroomLimit]
	// A group that has been quiet need not wait, if the room can spare it.
	if j.now.Sub(a.pacing.free) >= paceSpan && j.unconfirmed()+int64(j.replicas+1)*cost <= j.brakeFor(cost).Room {
		a.pacing.free, a.pacing.earned = j.now, a.pacing.earned+cost
	}
	return j.takeTurn(d.branch, a, cost)
}

// takeTurn makes b wait until a has paid cost for it.
func (j *Judge) takeTurn(b *branch, a *account, cost int64) (Need, error) {
	p := &a.pacing
	if b.turns[a] == nil {
		if cost > largeWrite && (a.largeWaiting() >= largeInGroup || j.largeWaiting() >= largeInAll) {
			return Nothing, &Unavailable{Group: a.name, Reason: "etcd is nearly full, and too many large writes already wait for their turn"}
		}
		if b.turns == nil {
			b.turns = map[*account]*turn{}
		}
		t := &turn{ticket: b.ticket, cost: cost}
		b.turns[a], b.ticket.Paced = t, append(b.ticket.Paced, a.name)
		if t.paid = p.earned >= cost; t.paid {
			p.earned -= cost
		} else if p.waiting = append(p.waiting, t); len(p.waiting) == 1 {
			j.file.pacing = append(j.file.pacing, a)
		}
	}
	if b.turns[a].paid {
		return Nothing, nil
	}
	j.file.wanted = true // the next sample may let go of the brake
	return Turn, nil
}

func (a *account) largeWaiting() (n int) {
	for _, t := range a.pacing.waiting {
		if t.cost > largeWrite && t.ticket.phase == arriving {
			n++
		}
	}
	return n
}

func (j *Judge) largeWaiting() (n int) {
	for _, a := range j.file.pacing {
		n += a.largeWaiting()
	}
	return n
}

// sharePace gives out what the pace has earned since the last Tick.
func (j *Judge) sharePace() {
	f := &j.file
	elapsed := min(j.now.Sub(f.paced), time.Second)
	if f.paced = j.now; len(f.pacing) == 0 {
		return
	}
	var each int64
	if f.known {
		rest := f.untilFull - j.ledger.Contents().Tombstones
		if f.untilLarge < 0 {
			rest = min(rest, f.gap)
		}
		each = max(1, part(rest, float64(elapsed)/float64(paceSpan))/int64(j.replicas*len(f.pacing)))
	}
	f.pacing = slices.DeleteFunc(f.pacing, func(a *account) bool {
		p := &a.pacing
		p.waiting = slices.DeleteFunc(p.waiting, func(t *turn) bool { return t.ticket.phase != arriving })
		if len(p.waiting) == 0 {
			return true
		}
		p.earned += each
		slices.SortStableFunc(p.waiting, func(a, b *turn) int { return cmp.Compare(a.cost, b.cost) })
		for len(p.waiting) > 0 && p.waiting[0].cost <= p.earned {
			t := p.waiting[0]
			t.paid, p.earned, p.waiting = true, p.earned-t.cost, p.waiting[1:]
			j.ready.Woken = append(j.ready.Woken, t.ticket)
		}
		return len(p.waiting) == 0
	})
}
