//go:build e2e

package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

var (
	duration = flag.Duration("soak.duration", 0, "how long to start new rounds; 0 plays each fault once")
	seed     = flag.Uint64("soak.seed", 1, "seed of the traffic and the faults")
)

// when_stale: allow would be free to pass the limit in most of these faults.
const configuration = `
data_dir: %q
when_stale: reject
shutdown_timeout: 1h
audit_interval: 5s
admin: {pprof: true}
quotas:
  - {name: steady, prefixes: [steady/], mode: hard, max_bytes: %[2]d, reserve: 0}
  - {name: crashed, prefixes: [crashed/], mode: hard, max_bytes: %[2]d, reserve: 0}
  - {name: direct, prefixes: [direct/], max_bytes: %[2]d}`

// snapshotEvery is how many rounds a restore may take back.
const snapshotEvery = 5

type proxy struct {
	*harness.Proxy
	group, dataDir string
	links          []*etcdtest.Link // to each member
	client         *clientv3.Client
}

// soak has two proxies, because a crash would hide a leak: one is never
// restarted, and the other takes the faults that end a process.
type soak struct {
	*testing.T
	random          *rand.Rand
	cluster         *harness.Cluster
	etcd            *harness.Member // the one that is written and read directly
	steady, crashed *proxy
	proxies         []*proxy
	snapshot        string
	stamps          atomic.Int64
	outcomes        map[outcome]int
}

func TestSoak(t *testing.T) {
	s := &soak{
		T: t, random: rand.New(rand.NewPCG(*seed, 0)), cluster: harness.StartCluster(t),
		snapshot: filepath.Join(t.TempDir(), "snapshot.db"), outcomes: map[outcome]int{},
	}
	s.etcd = s.cluster.Members[0]
	s.steady, s.crashed = s.startProxy(steadyGroup), s.startProxy(crashedGroup)
	s.proxies = []*proxy{s.steady, s.crashed}
	t.Logf("seed %d, etcd %s", *seed, harness.EtcdVersion())

	// The first traffic opens connections and files that then stay.
	s.connect()
	s.play(0, fault{name: "no fault"})
	s.disconnect()
	before := s.footprintAtRest(s.steady)

	s.connect()
	var deck []int
	began, rounds := time.Now(), 0
	for ; !t.Failed() && (time.Since(began) < *duration || *duration == 0 && rounds < len(faults)); rounds++ {
		if len(deck) == 0 {
			deck = s.random.Perm(len(faults))
		}
		if rounds%snapshotEvery == 0 {
			harness.Etcdctl(t, s.etcd.URL, "snapshot", "save", s.snapshot).OK()
		}
		s.play(rounds+1, faults[deck[0]])
		deck = deck[1:]
	}
	s.disconnect()
	t.Logf("%d rounds in %s: %v", rounds, time.Since(began).Round(time.Second), s.outcomes)

	for _, p := range s.proxies {
		var now footprint
		etcdtest.Eventually(t, p.group+" to return to rest", func() error {
			now = s.footprint(p)
			return checkRest(before, now)
		})
		t.Logf("%s at rest: %d goroutines and %d KiB of heap, from %d and %d", p.group, now.goroutines, now.heapBytes>>10, before.goroutines, before.heapBytes>>10)
		if panics := s.metric(p, "quotaproxy_panics_total"); panics > 0 {
			t.Errorf("%s recovered from %d panics", p.group, panics)
		}
		if code := p.Stop(); code != 0 {
			t.Errorf("%s exited with %d", p.group, code)
		}
	}
}

func (s *soak) startProxy(group string) *proxy {
	p := &proxy{group: group, dataDir: filepath.Join(s.TempDir(), "data")}
	var endpoints []string
	for _, m := range s.cluster.Members {
		link := etcdtest.NewLink(s, m.URL)
		p.links, endpoints = append(p.links, link), append(endpoints, link.URL)
	}
	p.Proxy = harness.StartProxy(s, fmt.Sprintf(configuration, p.dataDir, limit), endpoints...)
	p.WaitReady()
	return p
}

func (s *soak) connect() {
	for _, p := range s.proxies {
		p.client = harness.Client(s, clientv3.Config{Endpoints: []string{p.URL}})
	}
}

func (s *soak) disconnect() {
	for _, p := range s.proxies {
		s.check(p.client.Close())
	}
}

func (s *soak) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// scan reads all of etcd at a revision; 0 is the current one.
func (s *soak) scan(revision int64) *record {
	ctx, cancel := context.WithTimeout(s.Context(), etcdtest.Patience)
	defer cancel()
	reply, err := s.etcd.Client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(revision))
	s.check(err)
	return newRecord(reply.Header.Revision, reply.Kvs)
}

func (s *soak) wantExact(p *proxy) {
	usage := p.Usage()
	scan := s.scan(usage.Revision)
	for _, name := range []string{steadyGroup, crashedGroup, directGroup} {
		if g := usage.Group(name); (amount{g.Bytes, g.Keys}) != scan.groups[name] {
			s.Fatalf("at revision %d the %s proxy has %+v, but a scan finds %+v", usage.Revision, p.group, g, scan.groups[name])
		}
	}
	// A repair would mean that the figures had been wrong for a while.
	if repairs, _ := p.Metric("quotaproxy_ledger_audits_total", map[string]string{"result": "repaired"}); repairs > 0 {
		s.Fatalf("an audit found drift in the %s proxy", p.group)
	}
}

func (s *soak) metric(p *proxy, name string) int64 {
	value, found := p.Metric(name, nil)
	if !found {
		s.Fatalf("there is no metric %s", name)
	}
	return int64(value)
}

func (s *soak) footprint(p *proxy) footprint {
	for range 2 { // pools outlast one collection
		_, err := p.Get("/debug/pprof/heap?gc=1")
		s.check(err)
	}
	return footprint{
		heapBytes:    s.metric(p, "go_memstats_heap_alloc_bytes"),
		goroutines:   s.metric(p, "go_goroutines"),
		reservations: s.metric(p, "quotaproxy_reservations"),
		waiting:      s.metric(p, "quotaproxy_waiting_writes"),
		connections:  s.metric(p, "quotaproxy_open_connections"),
		streams:      s.metric(p, "quotaproxy_open_streams"),
	}
}

// footprintAtRest waits until p has no work left and has saved a checkpoint.
func (s *soak) footprintAtRest(p *proxy) (now footprint) {
	etcdtest.Eventually(s, p.group+" to come to rest", func() error {
		if s.metric(p, "quotaproxy_checkpoint_revision") == 0 {
			return errors.New("it has no checkpoint")
		}
		now = s.footprint(p)
		return checkRest(now, now)
	})
	return now
}
