package proxy

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// budgetRig is a budget with no network. It needs a synctest bubble.
type budgetRig struct {
	budget
	ctx context.Context
}

func newBudgetRig(t *testing.T, limit int64) *budgetRig {
	return &budgetRig{budget{limit: limit, metrics: newMetrics(), owed: map[*reader]struct{}{}}, t.Context()}
}

func (b *budgetRig) connect(t *testing.T) *reader {
	r := &reader{budget: &b.budget, cut: func() {}}
	t.Cleanup(r.close)
	return r
}

// ask starts a reply, which is sent once it has its claim.
func (b *budgetRig) ask(r *reader, size int64) *claim {
	c := &claim{reader: r}
	go func() {
		if c.take(b.ctx, size) == nil {
			c.send(size)
		}
	}()
	synctest.Wait()
	return c
}

func (c *claim) sent() bool {
	synctest.Wait()
	c.reader.budget.mu.Lock()
	defer c.reader.budget.mu.Unlock()
	return c.unsent
}

func (r *reader) isCut() bool {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	return r.closed
}

func TestClaimsStayWithinTheBudgetAndAllGetTheirTurn(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			const limit, largest = 8 << 20, 16 << 20
			random, b := rand.New(rand.NewPCG(seed, 0)), newBudgetRig(t, limit)
			readers := make([]*reader, 1+random.IntN(12))
			for i := range readers {
				readers[i] = b.connect(t)
			}
			var open []*claim
			readOne := func() {
				i := slices.IndexFunc(open, (*claim).sent)
				if i < 0 {
					t.Fatalf("seed %d: %d replies wait, and none is being read", seed, len(open))
				}
				open[i].release()
				open = slices.Delete(open, i, i+1)
			}
			for range 300 {
				if len(open) > 0 && random.IntN(3) == 0 {
					readOne()
				} else {
					open = append(open, b.ask(readers[random.IntN(len(readers))], 1+random.Int64N(largest>>random.IntN(14))))
				}
				synctest.Wait()
				if most := int64(limit + len(readers)*smallReply); b.used > most || int64(b.inUse()) > most+largest {
					t.Fatalf("seed %d: %d bytes are claimed, and %.0f with the one outside", seed, b.used, b.inUse())
				}
			}
			for len(open) > 0 {
				for _, r := range readers {
					r.written.Add(stallBytes)
				}
				time.Sleep(lookEvery)
				readOne()
			}
			if b.inUse() != 0 || len(b.waiting) != 0 {
				t.Errorf("seed %d: %.0f bytes and %d readers are left", seed, b.inUse(), len(b.waiting))
			}
		})
	}
}

func TestOnlyAStalledClientThatIsInTheWayIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudgetRig(t, 256<<20)
		paused, stalled, slow := b.connect(t), b.connect(t), b.connect(t)
		b.ask(paused, 1<<20)
		for range 100 {
			b.ask(stalled, 16<<20)
			b.ask(slow, 8<<20)
		}
		for second := 1; second < 60; second++ {
			slow.written.Add(stallBytes)
			time.Sleep(time.Second + time.Millisecond)
			if stalled.isCut() != (second >= 10) || slow.isCut() || paused.isCut() {
				t.Fatalf("after %d s, cut: stalled %t, slow %t, paused %t", second, stalled.isCut(), slow.isCut(), paused.isCut())
			}
		}
	})
}

func TestANewcomerDoesNotWaitBehindACrowdOfStalledConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudgetRig(t, 256<<20)
		for range 100 {
			b.ask(b.connect(t), 16<<20)
		}
		if !b.ask(b.connect(t), 4<<20).sent() {
			t.Error("a smaller reply had to wait")
		}
		asLarge := b.ask(b.connect(t), 16<<20)
		if time.Sleep(patience + lookEvery); !asLarge.sent() {
			t.Error("a reply of the same size waited for more than the first to be cut off")
		}
	})
}

// stall leaves a small reply unread on each of so many streams.
func (r *reader) stall(streams int) {
	r.streams.Store(int64(streams))
	r.blocked.Store(int64(streams))
	for range streams {
		(&claim{reader: r}).send(smallReply)
	}
}

func TestAPauseIsNotCutShortForWhatOthersHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudgetRig(t, 256<<20)
		reading, paused := b.connect(t), b.connect(t)
		(&claim{reader: reading}).send(b.limit)
		paused.stall(1)
		for range patience/lookEvery - 1 {
			reading.written.Add(stallBytes)
			time.Sleep(lookEvery)
		}
		if paused.isCut() || reading.isCut() {
			t.Errorf("cut: paused %t, reading %t", paused.isCut(), reading.isCut())
		}
		if time.Sleep(shortPatience + 2*lookEvery); paused.isCut() || !reading.isCut() {
			t.Errorf("cut, once the one that overdrew has stopped too: paused %t, that one %t", paused.isCut(), reading.isCut())
		}
	})
}

func TestThoseThatStalledLongAgoAreCutOffBeforeOneThatPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudgetRig(t, 256<<20)
		frozen := make([]*reader, 440) // which just fit
		for i := range frozen {
			frozen[i] = b.connect(t)
			frozen[i].stall(1)
		}
		time.Sleep(5 * time.Second)
		listing, watching := b.connect(t), b.connect(t)
		b.ask(listing, 30<<20)
		watching.stall(2)
		time.Sleep(time.Second)
		if made := slices.ContainsFunc(frozen, (*reader).isCut); !made || listing.isCut() || watching.isCut() {
			t.Errorf("cut: frozen ones %t, one with a list %t, one with watches %t", made, listing.isCut(), watching.isCut())
		}
	})
}

func TestStalledStreamsThatWouldOverdrawTheBudgetAreCutOffSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudgetRig(t, 256<<20)
		few, many := b.connect(t), b.connect(t)
		few.stall(10)
		many.stall(2000)
		barely := b.connect(t) // whose streams are still read from etcd
		barely.streams.Store(5000)
		for range 5000 {
			(&claim{reader: barely}).send(10_000)
		}
		if time.Sleep(shortPatience + lookEvery); !many.isCut() || few.isCut() || barely.isCut() {
			t.Errorf("cut: 2,000 streams %t, 10 streams %t, streams that are not blocked %t", many.isCut(), few.isCut(), barely.isCut())
		}
	})
}
