//go:build e2e

package flood

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

var all = flag.Bool("flood.all", false, "run each flood in all sixteen settings, not in two")

const (
	// The neighbour writes at this pace, and so many times while the flood is held back.
	neighbourPause  = 50 * time.Millisecond
	neighbourRounds = 15
	// One tenant is promised this part of the quota. It writes only once the flood is held back.
	promisedPart = 10
	maxRounds    = int(3 * etcdtest.Patience / neighbourPause)
)

func TestNoFloodFillsEtcd(t *testing.T) {
	var running errgroup.Group
	running.SetLimit(4) // a flood that is held back mostly waits
	for i, f := range floods {
		for setting := range 16 {
			// A setting and its opposite, and others for the next flood.
			if !*all && setting != i%8 && setting != 15-i%8 {
				continue
			}
			writers, compactions, replicas := 1+63*(setting&1), setting&2, 1+setting&4/2
			rules, text := "one rule", fmt.Sprintf(oneRule, f.quota/promisedPart)
			if setting < 8 {
				rules, text = "many rules", fmt.Sprintf(manyRules+"replicas: %d", f.quota/promisedPart, replicas)
			}
			name := fmt.Sprintf("%s/%d writers, %d compactions, %d replicas, %s", f.name, writers, compactions, replicas, rules)
			running.Go(func() error {
				t.Run(name, func(t *testing.T) { startEtcd(t, f.quota).serve(replicas, text).survive(f, writers, compactions) })
				return nil
			})
		}
	}
	_ = running.Wait()
}

func (r *rig) survive(f flood, writers, compactions int) {
	r.do(r.loud[0], etcdtest.Put(f.prefix+"large/key", int(f.quota/256)))
	stop := r.flood(f, writers)
	r.outlastFlood()
	for range compactions {
		r.compact()
		r.outlastFlood()
	}
	const pieces = 64
	for n := range pieces {
		r.do(r.loud[n%len(r.loud)], etcdtest.Put(fmt.Sprint("/t/gold/", n), int(f.quota/promisedPart/pieces)))
	}
	_, err := r.quiet.Grant(r.patient(), 600)
	r.check(err)
	stop()
	r.Log(r.file())

	r.do(r.loud[0], etcdtest.Put(f.prefix+"large/key", 100))
	r.do(r.loud[0], clientv3.OpDelete(f.prefix+"large/key"))
	if f.prefix != "" {
		r.do(r.loud[0], clientv3.OpDelete(f.prefix, clientv3.WithPrefix()))
	}
	r.neighbourWrites()
	r.checkNoAlarm()
}

// flood writes until stop is called. Each writer hangs up on a write that waits.
func (r *rig) flood(f flood, writers int) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	var wg sync.WaitGroup
	var writes atomic.Int64
	for range writers {
		wg.Go(func() {
			for ctx.Err() == nil {
				n := int(writes.Add(1))
				call, cancel := context.WithTimeout(ctx, 2*time.Second)
				err := f.write(call, r.loud[n%len(r.loud)], n)
				switch hungUp := call.Err() != nil || errors.Is(err, context.DeadlineExceeded); {
				case err == nil || hungUp:
				case strings.Contains(err.Error(), "etcd is nearly full") || strings.Contains(err.Error(), "fill etcd") || strings.Contains(err.Error(), "no room for a write"):
					<-time.After(time.Duration(writers) * 5 * time.Millisecond) // leaves etcd some of the machine
				default:
					r.Errorf("the flood got: %v", err)
					<-ctx.Done()
				}
				cancel()
			}
		})
	}
	stop = func() { cancel(); wg.Wait() }
	r.Cleanup(stop)
	return stop
}

// outlastFlood has the neighbour write until the flood has been held back, and on.
func (r *rig) outlastFlood() {
	r.Helper()
	ticker := time.NewTicker(neighbourPause)
	defer ticker.Stop()
	before, left := r.heldBack(), neighbourRounds
	for range maxRounds {
		<-ticker.C
		held := left < neighbourRounds || r.heldBack() > before
		// However long the flood takes, the neighbour stays one that takes little.
		if held || int64(r.written) < r.quota/(16*kib) {
			r.neighbourWrites()
		}
		if r.Failed() {
			r.Fatal(r.file())
		}
		if held {
			if left--; left == 0 {
				return
			}
		}
	}
	r.Fatalf("the flood was never held back; %s", r.file())
}

// Nothing else writes here, so etcd has no commit in which to count its free pages.
func TestACompactionLetsGoAndAFreeFileHoldsNobodyBack(t *testing.T) {
	t.Parallel()
	r := start(t, 64*mib, 1, "hard")
	rewrite := etcdtest.Put("/t/loud/key", 200_000)
	for size, _ := r.percent(); size < 92; size, _ = r.percent() {
		r.do(r.etcd.Client, rewrite)
		r.do(r.etcd.Client, clientv3.OpDelete("/t/loud/key"))
		r.commit()
	}
	r.servers[0].Enforcer().Resample(r.patient())
	_, err := r.loud[0].Do(r.patient(), rewrite)
	if !etcdtest.IsRefusal(err) || !strings.Contains(err.Error(), "quota exceeded for tenants/loud: etcd is nearly full") {
		t.Fatalf("got %v, want the brake's refusal", err)
	}

	r.compact()
	etcdtest.Eventually(t, "the brake to let go", func() error {
		_, err := r.loud[0].Do(r.patient(), rewrite)
		return err
	})
	for range 150 { // half of the file
		r.do(r.loud[0], rewrite)
	}
	r.Log(r.file())
	r.checkNoAlarm()
}

// Compacting the renewals makes etcd copy every leaf of the pile.
func TestACompactionFindsRoomToCopyAPile(t *testing.T) {
	t.Parallel()
	r := start(t, 64*mib, 1, "hard")
	for n := 0; ; n++ {
		r.do(r.quiet, etcdtest.Put("/t/quiet/state", 100))
		_, err := r.loud[0].Do(r.patient(), etcdtest.Put(fmt.Sprint("/t/loud/", n), 200_000))
		if etcdtest.IsRefusal(err) {
			break
		}
		r.check(err)
	}
	r.Log(r.file())
	r.compact()
	r.neighbourWrites()
	r.Log(r.file())
	r.checkNoAlarm()
}

func TestWarnModeOnlyCounts(t *testing.T) {
	t.Parallel()
	r := start(t, 64*mib, 1, "warn")
	for _, inUse := r.percent(); inUse < 78; _, inUse = r.percent() {
		r.do(r.loud[0], etcdtest.Put("/t/loud/key", 200_000))
		r.do(r.loud[0], clientv3.OpDelete("/t/loud/key"))
		r.commit()
	}
	e := r.servers[0].Enforcer()
	e.Resample(r.patient())
	r.do(r.loud[0], etcdtest.Put("/t/loud/key", 2000))
	r.do(r.loud[0], etcdtest.Put("/t/loud/key", 1000))
	r.do(r.loud[0], etcdtest.Put("/t/new/key", 1000))
	r.do(r.quiet, etcdtest.Put("/t/quiet/key", 1000))
	r.check(e.CatchUp(r.patient()))
	loud, _, _ := e.Group("tenants/loud")
	newcomer, _, _ := e.Group("tenants/new")
	quiet, _, _ := e.Group("tenants/quiet")
	enclosing, _, _ := e.Group("all-tenants")
	if loud.Warned == 0 || loud.Paced != 1 || !loud.Heavy || newcomer.Warned+enclosing.Warned != 0 || enclosing.Heavy || quiet.Warned+quiet.Paced != 0 || quiet.Heavy {
		t.Fatalf("loud: %+v\nnew: %+v\nquiet: %+v", loud, newcomer, quiet)
	}
}

// The free pages lie in short runs here, in which larger records find no place.
func TestAFloodDoesNotOverflowAFileThatIsFreeInPieces(t *testing.T) {
	t.Parallel()
	for _, size := range []int{8000, 16_000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			r := startEtcd(t, 64*mib)
			// Two records fill a page, and each third page stays.
			r.fill(96, batchOf(120, func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprintf("/t/%d/%d", min(n/2%3, 1), n), 1900) }))
			r.do(r.etcd.Client, clientv3.OpDelete("/t/1/", clientv3.WithPrefix()))
			_, err := r.etcd.Client.Compact(r.patient(), r.revision(), clientv3.WithCompactPhysical())
			r.check(err)
			for range 3 {
				r.commit()
			}
			r.Log(r.file())
			r.serve(1, fmt.Sprintf(oneRule, 0)).flood(flood{write: doing(rewrite("/t/loud/key", size))}, 64)
			r.outlastFlood()
			r.Log(r.file())
			r.checkNoAlarm()
		})
	}
}
