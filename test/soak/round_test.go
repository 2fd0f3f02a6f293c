//go:build e2e

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

const (
	workersPerProxy = 8
	// calmWrites must pass through each proxy before and after a fault.
	calmWrites = 60
)

// round is some traffic with one fault in it. It has keys of its own, so its
// history starts from nothing whatever befell the last one.
type round struct {
	*soak
	number           int
	began            time.Time
	writes, refusals map[string]*atomic.Int64 // by group

	mu     sync.Mutex
	record *record
}

func (r *round) now() time.Duration { return time.Since(r.began) }

func (r *round) prefix(group string) string { return fmt.Sprintf("%s/%08d/", group, r.number) }

func (s *soak) play(number int, f fault) {
	r := &round{soak: s, number: number, began: time.Now(), writes: map[string]*atomic.Int64{}, refusals: map[string]*atomic.Int64{}}
	if f.before != nil {
		f.before(r)
	}
	defer r.startRecord()()
	workers, stopTraffic := r.startTraffic()
	defer stopTraffic()
	r.sweep()
	r.press()
	if f.during != nil {
		f.during(r)
	}
	r.press()
	stopTraffic()

	var history []operation
	for _, w := range workers {
		history = append(history, w.history...)
	}
	r.verify(f.name, history)
	r.compact()
}

// startRecord follows etcd directly, until the result is called.
func (r *round) startRecord() (stop func()) {
	first := r.scan(0)
	r.record = first
	ctx, cancel := context.WithCancel(r.Context())
	watch := r.etcd.Client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(first.revision+1))
	var running sync.WaitGroup
	running.Go(func() {
		for batch := range watch {
			if err := batch.Err(); err != nil && ctx.Err() == nil {
				r.Errorf("the record's watch: %v", err)
			}
			r.mu.Lock()
			r.record.add(batch.Events, r.now())
			r.mu.Unlock()
		}
	})
	return func() { cancel(); running.Wait() }
}

func (r *round) startTraffic() (workers []*worker, stop func()) {
	add := func(n int, group string, client *clientv3.Client) {
		r.writes[group], r.refusals[group] = new(atomic.Int64), new(atomic.Int64)
		for range n {
			random := rand.New(rand.NewPCG(r.random.Uint64(), 0))
			workers = append(workers, &worker{round: r, client: client, group: group, random: random, last: map[string]cell{}})
		}
	}
	add(1, directGroup, r.etcd.Client)
	for _, p := range r.proxies {
		add(workersPerProxy, p.group, p.client)
	}
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	for _, w := range workers {
		running.Go(func() { w.run(ctx) })
	}
	for _, p := range r.proxies {
		running.Go(func() { r.watchThrough(ctx, p) })
	}
	return workers, func() { cancel(); running.Wait() }
}

// watchThrough opens streams and drops them, for the proxy to clean up after.
func (r *round) watchThrough(until context.Context, p *proxy) {
	for until.Err() == nil {
		ctx, cancel := context.WithTimeout(until, 200*time.Millisecond)
		for batch := range p.client.Watch(ctx, r.prefix(p.group)+"00/", clientv3.WithPrefix()) {
			for _, event := range batch.Events {
				if event.Type == mvccpb.PUT && stampOf(event.Kv.Value) < 0 {
					r.Errorf("a watch gave %s a value that nobody wrote", event.Kv.Key)
				}
			}
		}
		<-ctx.Done()
		cancel()
	}
}

// sweep deletes the keys of earlier rounds, once the proxies have counted them
// and refused writes because of them.
func (r *round) sweep() {
	for _, p := range r.proxies {
		r.await(p.group+" to fill", r.refusals[p.group], 1)
	}
	for group := range r.writes {
		ctx, cancel := context.WithTimeout(r.Context(), etcdtest.Patience)
		_, err := r.etcd.Client.Delete(ctx, group+"/", clientv3.WithRange(r.prefix(group)))
		cancel()
		r.check(err)
	}
}

// press waits until each proxy has both passed and refused more writes.
func (r *round) press() {
	for _, p := range r.proxies {
		writes, refusals := r.writes[p.group].Load(), r.refusals[p.group].Load()
		defer r.await("refusals in "+p.group, r.refusals[p.group], refusals+calmWrites/6)
		defer r.await("writes to "+p.group, r.writes[p.group], writes+calmWrites)
	}
}

func (r *round) await(what string, count *atomic.Int64, target int64) {
	etcdtest.Eventually(r, what, func() error {
		if r.Failed() {
			r.FailNow()
		}
		if n := count.Load(); n < target {
			return fmt.Errorf("%d of %d", n, target)
		}
		return nil
	})
}

// awaitRecord returns once the record holds every write that has finished.
func (r *round) awaitRecord() (revision int64) {
	head := r.scan(0).revision
	etcdtest.Eventually(r, "the record to catch up", func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.record.revision < head {
			return fmt.Errorf("it is at revision %d of %d", r.record.revision, head)
		}
		return nil
	})
	return head
}

// compact goes no further than the record has read.
func (r *round) compact() {
	ctx, cancel := context.WithTimeout(r.Context(), etcdtest.Patience)
	defer cancel()
	_, err := r.etcd.Client.Compact(ctx, r.awaitRecord())
	r.check(err)
}

func (r *round) verify(name string, history []operation) {
	for _, p := range r.proxies {
		r.wantExact(p)
	}
	r.awaitRecord()
	r.mu.Lock()
	defer r.mu.Unlock()
	outcomes := map[outcome]int{}
	for _, o := range history {
		outcomes[o.outcome]++
		r.outcomes[o.outcome]++
	}
	r.Logf("round %d, %s: %v; peak %d of %d bytes; %s", r.number, name, outcomes, r.record.peak, limit, r.now().Round(time.Millisecond))
	r.check(r.record.overshot)
	r.check(checkHistory(history, r.record.written))
}
