package follower

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// indexSink keeps a bare index, and fails the test if the follower breaks the
// contract of Sink.
type indexSink struct {
	t testing.TB

	mu        sync.Mutex
	index     *accounting.Index
	revision  int64
	following bool
	cause     error
	replaced  int
	batches   []int
}

func (s *indexSink) Replace(index *accounting.Index, revision int64) {
	s.with(func() { s.index, s.revision, s.replaced = index, revision, s.replaced+1 })
}

func (s *indexSink) Apply(changes []accounting.Change) {
	s.with(func() {
		if first := changes[0].ModRevision; first != s.revision+1 {
			s.t.Errorf("a batch starts at revision %d after one that ended at %d", first, s.revision)
		}
		applyTo(s.index, changes)
		s.revision = changes[len(changes)-1].ModRevision
		s.batches = append(s.batches, len(changes))
	})
}

func (s *indexSink) Following() { s.with(func() { s.following = true }) }

func (s *indexSink) Interrupted(cause error) {
	s.with(func() { s.following, s.cause = false, cause })
}

func (s *indexSink) Snapshot() (index *accounting.Index, revision int64) {
	s.with(func() {
		if s.index != nil {
			index, revision = s.index.Clone(), s.revision
		}
	})
	return index, revision
}

func (s *indexSink) with(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// rig is a running Follower with all that a test may look at.
type rig struct {
	*Follower
	t            *testing.T
	sink         *indexSink
	logs         *observer.ObservedLogs
	registry     *prometheus.Registry
	rulesChanges atomic.Int64
	stop         func()
}

func follow(t *testing.T, options Options) *rig {
	core, logs := observer.New(zap.InfoLevel)
	r := &rig{t: t, logs: logs, registry: prometheus.NewRegistry()}
	if options.Sink == nil {
		options.Sink = &indexSink{t: t}
	}
	r.sink = options.Sink.(*indexSink)
	options.Log, options.Registerer, options.RulesChanged = zap.New(core), r.registry, func() { r.rulesChanges.Add(1) }
	r.Follower = New(options)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
		r.sink.Interrupted(nil)
	}
	t.Cleanup(r.stop)
	return r
}

// awaitExact waits until the sink is following and equals etcd's own answer.
func (r *rig) awaitExact(client *clientv3.Client) {
	r.t.Helper()
	etcdtest.Eventually(r.t, "an exact ledger", func() (err error) {
		r.sink.with(func() {
			if !r.sink.following {
				err = errors.Join(errors.New("not following"), r.sink.cause)
			}
		})
		if err != nil {
			return err
		}
		index, revision := r.sink.Snapshot()
		return compare(r.t.Context(), client, 0, index, revision)
	})
}

func (r *rig) awaitInterrupted(text string) {
	r.t.Helper()
	etcdtest.Eventually(r.t, "an interruption that says "+text, func() (err error) {
		r.sink.with(func() {
			if r.sink.following || r.sink.cause == nil || !strings.Contains(r.sink.cause.Error(), text) {
				err = errors.Join(fmt.Errorf("following: %t", r.sink.following), r.sink.cause)
			}
		})
		return err
	})
}

// metric returns the value of a series that has one label, or "" for none.
func (r *rig) metric(name, label string) float64 {
	r.t.Helper()
	families, err := r.registry.Gather()
	must(r.t, err)
	for _, family := range families {
		for _, m := range family.Metric {
			if family.GetName() == "quotaproxy_ledger_"+name && (label == "" || m.Label[0].GetValue() == label) {
				return m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	r.t.Fatalf("no metric %s{%s}", name, label)
	return 0
}

func (r *rig) awaitCount(name, label string, atLeast float64) {
	r.t.Helper()
	etcdtest.Eventually(r.t, name+" "+label, func() error {
		if got := r.metric(name, label); got < atLeast {
			return fmt.Errorf("at %v, want %v; log: %v", got, atLeast, r.logs.All())
		}
		return nil
	})
}

func (r *rig) wantReplaced(want int) {
	r.t.Helper()
	r.sink.with(func() {
		if r.sink.replaced != want {
			r.t.Errorf("the ledger was replaced %d times, want %d; log: %v", r.sink.replaced, want, r.logs.All())
		}
	})
}

// compare checks an index against what etcd's own client reads at a revision,
// or at the head if that is 0.
func compare(ctx context.Context, client *clientv3.Client, at int64, index *accounting.Index, revision int64) error {
	reply, err := client.Get(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(at))
	if err != nil {
		return err
	}
	if at == 0 && reply.Header.Revision != revision {
		return fmt.Errorf("at revision %d, etcd at %d", revision, reply.Header.Revision)
	}
	want, got := map[string]accounting.Entry{}, map[string]accounting.Entry{}
	for _, kv := range reply.Kvs {
		want[string(kv.Key)] = accounting.NewEntry(kv.Key, kv.Value, kv.ModRevision)
	}
	for key, entry := range index.Range(nil, nil) {
		got[string(key)] = entry
	}
	if !maps.Equal(want, got) {
		return fmt.Errorf("index differs (-etcd +index):\n%.2000s", cmp.Diff(want, got))
	}
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t testing.TB, client *clientv3.Client, key string, size int, options ...clientv3.OpOption) int64 {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
	defer cancel()
	// A read waits out a restart of etcd; a write would fail with it.
	client.ActiveConnection().ResetConnectBackoff()
	_, err := client.Get(ctx, key)
	must(t, err)
	reply, err := client.Put(ctx, key, strings.Repeat("v", size), options...)
	must(t, err)
	return reply.Header.Revision
}

// fill writes n keys, 100 to a revision.
func fill(t testing.TB, client *clientv3.Client, prefix string, n, size int, options ...clientv3.OpOption) {
	t.Helper()
	value := strings.Repeat("v", size)
	for i := 0; i < n; {
		var puts []clientv3.Op
		for ; i < n && len(puts) < 100; i++ {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%07d", prefix, i), value, options...))
		}
		_, err := client.Txn(t.Context()).Then(puts...).Commit()
		must(t, err)
	}
}

func compact(t testing.TB, client *clientv3.Client) {
	t.Helper()
	_, err := client.Compact(t.Context(), put(t, client, "/compactor", 1))
	must(t, err)
}

// faultyConn is a connection to a real etcd with a seam for faults.
type faultyConn struct {
	grpc.ClientConnInterface
	// old sends RangeStream under a name that etcd does not know, as 3.6 does not.
	old bool
	// drop, if set, sees each reply that is read from a stream, and may lose it.
	drop func(*reply) bool
	// answered, if set, sees each reply, of a stream or not.
	answered func(*reply)
	// fail, if set, sees each reply too, and may give an error in its place.
	fail func(*reply) error
	// context, if set, adds to each call's context.
	context func(ctx context.Context, unary bool) context.Context

	oversized atomic.Int64 // replies that were too large
}

func (c *faultyConn) Invoke(ctx context.Context, method string, in, out any, options ...grpc.CallOption) error {
	if c.context != nil {
		ctx = c.context(ctx, true)
	}
	return c.received(out.(*reply), c.ClientConnInterface.Invoke(ctx, method, in, out, options...))
}

func (c *faultyConn) received(r *reply, err error) error {
	if tooLarge(err) {
		c.oversized.Add(1)
	}
	if err != nil {
		return err
	}
	if c.answered != nil {
		c.answered(r)
	}
	if c.fail != nil {
		return c.fail(r)
	}
	return nil
}

func (c *faultyConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if c.context != nil {
		ctx = c.context(ctx, false)
	}
	if c.old && method == pb.KV_RangeStream_FullMethodName {
		method += "Unknown"
	}
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, options...)
	return faultyStream{stream, c}, err
}

type faultyStream struct {
	grpc.ClientStream
	conn *faultyConn
}

func (s faultyStream) RecvMsg(m any) error {
	for {
		r, err := m.(*reply), s.ClientStream.RecvMsg(m)
		if err != nil || s.conn.drop == nil || !s.conn.drop(r) {
			return s.conn.received(r, err)
		}
	}
}
