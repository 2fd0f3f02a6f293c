package enforce

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func rejecting(t *testing.T, maxBytes int64) Options {
	o := underA(t, hard(maxBytes))
	o.RejectWhenStale = true
	return o
}

func TestAStaleLedgerLetsNoRewriteUndoARename(t *testing.T) {
	for _, commits := range []bool{true, false} {
		inWorld(t, rejecting(t, 100), func(w *world) {
			w.passes(sized("/a/1", 100))
			ops := []Op{del("/a/1"), sized("/a/2", 100)}
			rename := w.admit(ops...)
			w.lag()
			w.e.Interrupted(errors.New("the watch broke"))
			rewrite := w.admitLater(sized("/a/1", 100))
			if commits {
				rename.Ticket.Committed(w.commit(ops...))
			} else {
				rename.Ticket.NotWritten()
			}
			if err := (<-rewrite).Then; (err != nil) != commits {
				w.Fatalf("rename committed: %v, and the rewrite got %v", commits, err)
			}
		})
	}
}

func TestASizeFromAnEarlierStaleSpellIsNotBelieved(t *testing.T) {
	inWorld(t, rejecting(t, 100), func(w *world) {
		w.passes(sized("/a/1", 100))
		w.e.Interrupted(errors.New("the watch broke"))
		verdict := make(chan Verdict, 1)
		go func() {
			v, _ := w.e.Admit(w.Context(), &Write{Then: []Op{sized("/a/1", 100)}, Else: []Op{sized("/a/3", 100)}})
			verdict <- v
		}()
		synctest.Wait()
		// The ledger is fresh for so short a time that the waiting write never sees it so.
		w.commit(del("/a/1"), sized("/a/2", 100))
		time.Sleep(time.Millisecond)
		w.e.mu.Lock()
		w.e.staleSince = time.Time{}
		w.e.turnStale(time.Now(), errBehind)
		w.e.mu.Unlock()
		if (<-verdict).Then == nil {
			w.Fatal("a deleted key was put back into a full group")
		}
	})
}

func TestALostWriteDoesNotHoldUpItsGroup(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		lost := w.admit(sized("/a/1", 50))
		large, small := w.admitLater(sized("/a/2", 60)), w.admitLater(sized("/a/3", 10))
		start := time.Now()
		lost.Ticket.Unknown()
		if (<-large).Then == nil || (<-small).Then != nil || time.Since(start) != 0 {
			w.Fatalf("want the large write refused and the small one admitted at once; it took %v", time.Since(start))
		}
	})
	inWorld(t, underA(t, hard(100)), func(w *world) {
		w.commit(sized("/a/1", 500))
		lost := w.admit(sized("/a/1", 400))
		shrink := w.admitLater(sized("/a/1", 300))
		start := time.Now()
		lost.Ticket.Unknown()
		if err := (<-shrink).Then; err != nil || time.Since(start) != 0 {
			w.Fatalf("the shrink got %v after %v", err, time.Since(start))
		}
	})
}

// The watch breaks again and again and some replies are lost, while writers press
// on a group and on two smaller ones inside it.
func TestRandomFaultsNeverOvershoot(t *testing.T) {
	limits := map[string]int64{"/a/": 2000, "/a/0": 1500, "/a/1": 700}
	var rules []keyspace.Rule
	for prefix, limit := range limits {
		rules = append(rules, keyspace.Rule{Name: fmt.Sprint("max", limit), Prefixes: []string{prefix}, Settings: hard(limit)})
	}
	for seed := range uint64(25) {
		inWorld(t, Options{Rules: compile(t, rules...), RejectWhenStale: true}, func(w *world) {
			var writers sync.WaitGroup
			for id := range uint64(12) {
				random := rand.New(rand.NewPCG(seed, id))
				pause := func() { time.Sleep(time.Duration(random.IntN(200_000_000))) }
				writers.Go(func() {
					for range 60 {
						pause()
						switch random.IntN(40) {
						case 0:
							w.lag()
							w.e.Interrupted(errors.New("cut"))
						case 1, 2, 3, 4:
							w.locked(func() { w.e.Apply(w.backlog); w.lagging, w.backlog = false, nil })
							w.e.Following()
						}
						ops := randomWrite(random).Then
						v := w.admit(ops...)
						if pause(); v.Then != nil {
							continue
						}
						var revision int64
						w.locked(func() {
							revision = w.commitLocked(ops)
							for prefix, limit := range limits {
								if used := w.bytesUnder(prefix); used > limit {
									w.Errorf("seed %d: %s holds %d at revision %d", seed, prefix, used, revision)
								}
							}
						})
						if pause(); random.IntN(30) == 0 {
							v.Ticket.Unknown()
						} else {
							v.Ticket.Committed(revision)
						}
					}
				})
			}
			writers.Wait()
			w.deliver()
			w.e.Following()
			w.atRest()
			if h := w.e.Health(); h.StaleRejected == 0 || h.Revision < 50 {
				w.Fatalf("seed %d exercised too little: %+v", seed, h)
			}
		})
	}
}

func (w *world) bytesUnder(prefix string) (used int64) {
	for key, entry := range w.keys {
		if strings.HasPrefix(key, prefix) {
			used += entry.Size
		}
	}
	return used
}
