package enforce

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// The watch breaks again and again and some replies are lost, while writers press
// on a group and on two smaller ones inside it. The judge's simulation goes
// deeper; this is for the driver, whose goroutines race here.
func TestRandomFaultsNeverOvershoot(t *testing.T) {
	limits := map[string]int64{"/a/": 2000, "/a/0": 1500, "/a/1": 700}
	var rules []keyspace.Rule
	for prefix, limit := range limits {
		rules = append(rules, keyspace.Rule{Name: fmt.Sprint("max", limit), Prefixes: []string{prefix}, Settings: hard(limit)})
	}
	for seed := range uint64(8) {
		inWorld(t, Options{Rules: compile(t, rules...), WhenStale: Reject}, func(w *world) {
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
						ops := randomWrite(random)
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
							v.Unknown()
						} else {
							v.Committed(revision)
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

func randomWrite(random *rand.Rand) []Op {
	order := random.Perm(14)
	key := func() (name string) {
		name, order = fmt.Sprintf("/a/%02d", order[0]), order[1:]
		return name
	}
	put := func() Op { return sized(key(), 10+random.IntN(500)) }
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
