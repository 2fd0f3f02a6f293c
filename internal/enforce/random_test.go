package enforce

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Writers race through admission, commit and a lagging watch in a seeded order.
// No revision may pass a limit, and every write must get a verdict.
func TestRandomWritersNeverOvershoot(t *testing.T) {
	const maxBytes, maxKeys = 2000, 10
	s := hard(maxBytes)
	s.MaxKeys = new(int64(maxKeys))
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			inWorld(t, underA(t, s), func(w *world) {
				w.lag()
				var writers sync.WaitGroup
				var admitted, refused int
				for id := range uint64(12) {
					random := rand.New(rand.NewPCG(seed, id))
					pause := func() { time.Sleep(time.Duration(random.IntN(5_000_000))) }
					writers.Go(func() {
						for range 60 {
							pause()
							write := randomWrite(random)
							v, err := w.e.Admit(w.Context(), write)
							ops, verdict := write.Then, v.Then
							if write.Else != nil && random.IntN(2) == 0 {
								ops, verdict = write.Else, v.Else
							}
							var refusal *Refusal
							if err != nil || (verdict != nil && !errors.As(verdict, &refusal)) {
								w.Errorf("got %v, %v", err, verdict)
							}
							pause()
							if verdict != nil || random.IntN(8) == 0 {
								w.locked(func() { refused++ })
								v.Ticket.NotWritten()
								continue
							}
							var revision int64
							w.locked(func() {
								revision = w.commitLocked(ops)
								admitted++
								used := w.used()
								if used.Bytes > maxBytes || used.Keys > maxKeys {
									w.Errorf("revision %d holds %+v", revision, used)
								}
							})
							pause()
							v.Ticket.Committed(revision)
						}
					})
				}
				stop := w.trickle(rand.New(rand.NewPCG(seed, 99)))
				writers.Wait()
				stop()
				w.atRest()
				if admitted < 100 || refused < 100 {
					w.Fatalf("%d admitted and %d refused: the limit was not exercised", admitted, refused)
				}
				w.commit(delRange("/a/", "\x00"))
				w.passes(sized("/a/all", maxBytes))
			})
		})
	}
}

// trickle delivers the watch a few revisions at a time until stop is called.
func (w *world) trickle(random *rand.Rand) (stop func()) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Duration(random.IntN(4_000_000))):
			}
			w.locked(func() {
				n := random.IntN(len(w.backlog) + 1)
				for n > 0 && n < len(w.backlog) && w.backlog[n].ModRevision == w.backlog[n-1].ModRevision {
					n++
				}
				w.e.Apply(w.backlog[:n])
				w.backlog = slices.Delete(w.backlog, 0, n)
			})
		}
	})
	return func() { close(done); wg.Wait() }
}

func randomWrite(random *rand.Rand) *Write {
	order := random.Perm(14)
	key := func() (name string) {
		name, order = fmt.Sprintf("/a/%02d", order[0]), order[1:]
		return name
	}
	put := func() Op { return sized(key(), 10+random.IntN(500)) }
	branch := func() []Op {
		switch random.IntN(12) {
		case 0:
			return []Op{del(key())}
		case 1, 2, 3:
			return []Op{del(key()), put()}
		case 4:
			return []Op{put(), put(), put()}
		case 5:
			return []Op{nested([]Op{put()}, []Op{put()}), del(key())}
		case 6:
			return []Op{delRange("/a/11", "\x00"), put()}
		case 7:
			return []Op{put(), delRange("/a/12", "\x00")}
		}
		return []Op{put()}
	}
	write := &Write{Then: branch()}
	if random.IntN(4) == 0 {
		write.Else = branch()
	}
	return write
}

func TestStateOf(t *testing.T) {
	limits := keyspace.Limits{MaxBytes: 100, MaxKeys: keyspace.NoLimit, WarnAt: 0.8}
	for bytes, want := range map[int64]State{0: OK, 79: OK, 80: Warning, 99: Warning, 100: Exceeded, 500: Exceeded} {
		if got := stateOf(usage{Bytes: bytes, Keys: 999}, limits); got != want {
			t.Errorf("%d bytes: %s, want %s", bytes, got, want)
		}
	}
}

// One writer at a time, so etcd's state decides each verdict exactly, however
// late the watch is and even while the group is over.
func TestVerdictsEqualWhatEtcdHolds(t *testing.T) {
	limit := usage{Bytes: 2000, Keys: 8}
	s := hard(limit.Bytes)
	s.MaxKeys = &limit.Keys
	for seed := range uint64(20) {
		inWorld(t, underA(t, s), func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			w.lag()
			defer w.trickle(rand.New(rand.NewPCG(seed, 1)))()
			for step := range 200 {
				if step%50 == 0 { // another client carries the group past its limit
					w.commit(sized("/a/00", 1500), sized("/a/13", 1500))
					if err := w.e.CatchUp(w.Context()); err != nil {
						w.Fatal(err)
					}
				}
				ops := randomWrite(random).Then
				if ops[0].Kind == Nested {
					continue // judged at its worst
				}
				trial := &world{keys: maps.Clone(w.keys)}
				trial.run(ops)
				growth := trial.used().Sub(w.used())
				if err := w.write(ops...); (err == nil) != fits(trial.used(), growth, limit) {
					w.Fatalf("seed %d, step %d: growing by %+v to %+v got %v", seed, step, growth, trial.used(), err)
				}
			}
		})
	}
}

func (w *world) used() (used usage) {
	for _, entry := range w.keys {
		used = used.Add(entry.Usage())
	}
	return used
}
