package brake_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

var seeds = flag.Uint64("seeds", 24, "how many simulations to run")

// TestSimulation has several clients flood at once, in shapes that the seed picks,
// among deletes, compactions and restarts. The world fails the test at NOSPACE.
func TestSimulation(t *testing.T) {
	compared := 0
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			const quota, minBytes = 8 << 20, 512 << 10
			w, random := newWorld(t, quota), rand.New(rand.NewPCG(seed, 0))
			if seed%2 == 0 {
				w.addRule("all", "/t/")
			}
			w.policy.Stored["t/gold"] = keyspace.Settings{MinBytes: new(int64(minBytes))}
			w.brake.Configure(w.policy, w.ledger)
			w.sample()
			for n := range 500 {
				w.apply(fmt.Sprintf("/t/g%d/0", n), 20)
			}
			w.apply("/t/quiet/key", 100)
			for n := range 100 {
				w.apply(fmt.Sprint("/t/leaving/", n), 20_000)
			}
			floods := make([]func(n int) (key string, size int64), 1+random.IntN(3))
			for i := range floods {
				floods[i] = newFlood(random, i)
			}
			gold, refused, leaving := int64(0), 0, 0
			for n := 0; refused < 300 || gold < minBytes; n++ {
				if n == 200_000 {
					t.Fatal("the floods were never held back")
				}
				key, size := floods[random.IntN(len(floods))](n)
				switch v := w.put(key, size, false); v.Answer {
				case brake.Refuse:
					refused++
					compared += w.checkOrder(v.Cause, size)
				case brake.Wait:
					w.pass(100 * time.Millisecond)
				}
				switch event := random.IntN(3000); {
				case event == 0 && refused < 200:
					w.compact()
				case event < 4:
					w.restart()
				case event < 30 && (refused > 0 || event < 6):
					w.mustPass("/t/quiet/key", 100) // a group that takes little keeps writing
				case event >= 2700 && refused > 0 && leaving < 100:
					w.apply(fmt.Sprint("/t/leaving/", leaving), 0)
					leaving++
				case event < 300 && refused > 100 && gold < minBytes: // promised room is there
					size := min(4200+random.Int64N(30_000), max(minBytes-gold, 100))
					w.mustPass(fmt.Sprint("/t/gold/", n), size)
					gold += size
				}
			}
		})
	}
	if !t.Failed() && compared < int(*seeds) {
		t.Errorf("only %d refusals had a heavier group to compare with", compared)
	}
}

// newFlood rewrites or piles up keys: in one group, in many that exist, or in new ones.
func newFlood(random *rand.Rand, client int) func(n int) (string, int64) {
	groups, piles, size := []int{1, 5, 150, 1 << 30}[random.IntN(4)], random.IntN(2), 2000+random.Int64N(60_000)
	return func(n int) (string, int64) { return fmt.Sprintf("/t/g%d/%d", 150*client+n%groups, n*piles), size }
}

func (w *world) mustPass(key string, size int64) {
	for range 50 {
		v := w.put(key, size, false)
		if v.Answer == brake.Go {
			return
		}
		if v.Answer != brake.Wait {
			w.Fatalf("%s of %d bytes: %s", key, size, say(v))
		}
		w.pass(100 * time.Millisecond)
	}
	w.Fatalf("%s still waits", key)
}

// checkOrder: crowds aside, a group is never refused a write that a heavier one would
// get. A group is surely heavier if its history is more than all that the other holds.
func (w *world) checkOrder(refusal *brake.Cause, size int64) (compared int) {
	own, _ := w.ledger.OwnWeight(refusal.Group)
	if refusal.Reason == brake.Crowded {
		return 0
	}
	for n := range 500 {
		other, _ := w.ledger.OwnWeight(fmt.Sprint("t/g", n))
		if other.History < own.History+own.Live {
			continue
		}
		compared++
		if v := w.brake.Weigh(w.write(fmt.Sprintf("/t/g%d/0", n), size, false)); v.Answer != brake.Refuse {
			w.Fatalf("t/g%d, with %+v, gets %s. But %s, with %+v, got: %s", n, other, say(v), refusal.Group, own, refusal)
		}
	}
	return compared
}
