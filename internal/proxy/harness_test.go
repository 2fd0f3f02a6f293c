package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// Each /t/NAME/ is a hard group of this many bytes.
const quota = 1000

var tooBig = []byte(strings.Repeat("x", quota))

// rig is a proxy, with its enforcer and follower, in front of a real etcd.
type rig struct {
	*Server
	t        *testing.T
	ctx      context.Context
	etcd     *etcdtest.Etcd
	addr     string
	url      string
	conn     *grpc.ClientConn
	kv       pb.KVClient
	registry *prometheus.Registry
}

type setup struct {
	Options
	forward config.Etcd // for clients' calls
	own     config.Etcd // for the follower
}

func start(t *testing.T, options ...func(*setup)) *rig {
	t.Helper()
	return startOn(t, etcdtest.Start(t), options...)
}

func startOn(t *testing.T, etcd *etcdtest.Etcd, options ...func(*setup)) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), etcdtest.Patience)
	r := &rig{t: t, ctx: ctx, etcd: etcd, registry: prometheus.NewRegistry()}
	direct := config.Etcd{Endpoints: []string{etcd.URL}}
	s := setup{Options: Options{Registerer: r.registry}, forward: direct, own: direct}
	for _, option := range options {
		option(&s)
	}
	open := func(cfg config.Etcd) *upstream.Cluster {
		cluster := must(upstream.Open(cfg, zap.NewNop()))(t)
		t.Cleanup(func() { _ = cluster.Close() })
		return cluster
	}
	rules := must(keyspace.Compile([]keyspace.Rule{{
		Name: "t", Prefixes: []string{"/t/{tenant}/"},
		Settings: keyspace.Settings{Mode: new(keyspace.Hard), MaxBytes: new(int64(quota)), Reserve: new(int64(0))},
	}}))(t)
	s.Upstream = open(s.forward)
	s.Enforcer = enforce.New(enforce.Options{Rules: rules, Replicas: 1, Log: zap.NewNop()})
	f := follower.New(follower.Options{Conn: open(s.own).Own(), Sink: s.Enforcer, Log: zap.NewNop()})
	r.Server = must(New(s.Options))(t)
	l := must(net.Listen("tcp", "127.0.0.1:0"))(t)

	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	running.Go(func() { s.Enforcer.Run(ctx, f) })
	running.Go(func() {
		if err := r.Serve(l); err != nil {
			t.Errorf("serve: %v", err)
		}
	})
	t.Cleanup(func() {
		cancel()
		_ = r.Shutdown(ctx)
		running.Wait()
	})
	etcdtest.Eventually(t, "the ledger", func() error {
		if h := s.Enforcer.Health(); !h.Built || h.Stale {
			return fmt.Errorf("%+v", h)
		}
		return nil
	})
	r.addr = l.Addr().String()
	r.url = "http://" + r.addr
	r.conn = etcdtest.Conn(t, r.url)
	r.kv = pb.NewKVClient(r.conn)
	return r
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func errOf[T any](_ T, err error) error { return err }

func (r *rig) client() *clientv3.Client { return etcdtest.Client(r.t, r.url) }

// fill writes key directly, with a value that takes its group to the limit.
func (r *rig) fill(key string) (revision int64) {
	r.t.Helper()
	revision = must(r.etcd.Client.Put(r.ctx, key, string(tooBig[len(key):])))(r.t).Header.Revision
	if err := r.enforcer.CatchUp(r.ctx); err != nil {
		r.t.Fatal(err)
	}
	return revision
}

// position is etcd's revision and the length of its raft log.
func (r *rig) position() (revision int64, raftIndex uint64) {
	r.t.Helper()
	reply := must(r.etcd.Client.Status(r.ctx, r.etcd.URL))(r.t)
	return reply.Header.Revision, reply.RaftIndex
}

// metric adds up the series of a counter or gauge that have all the label values.
func metric(t *testing.T, from prometheus.Gatherer, name string, values ...string) (sum float64) {
	t.Helper()
	for _, family := range must(from.Gather())(t) {
		if family.GetName() != name {
			continue
		}
		for _, series := range family.Metric {
			matches := 0
			for _, label := range series.Label {
				for _, value := range values {
					if label.GetValue() == value {
						matches++
					}
				}
			}
			if matches == len(values) {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func (r *rig) awaitMetric(name string, want float64, values ...string) {
	r.t.Helper()
	etcdtest.Eventually(r.t, name, func() error {
		if got := metric(r.t, r.registry, name, values...); got != want {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return nil
	})
}

func (r *rig) awaitReservations(want int) {
	r.t.Helper()
	etcdtest.Eventually(r.t, "reservations", func() error {
		if got := r.enforcer.Health().Reservations; got != want {
			return fmt.Errorf("got %d, want %d", got, want)
		}
		return nil
	})
}

func (r *rig) awaitKeys(prefix string, want int64) {
	r.t.Helper()
	etcdtest.Eventually(r.t, "keys under "+prefix, func() error {
		reply, err := r.etcd.Client.Get(r.ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err == nil && reply.Count != want {
			err = fmt.Errorf("got %d, want %d", reply.Count, want)
		}
		return err
	})
}

func wantRefusal(t *testing.T, what string, err error, group string) {
	t.Helper()
	st := status.Convert(err)
	if st.Code() != codes.ResourceExhausted || !strings.HasPrefix(st.Message(), "quotaproxy: quota exceeded") || len(st.Details()) != 1 {
		t.Errorf("%s: got %v, want a refusal with one detail", what, err)
	} else if failure, _ := st.Details()[0].(*errdetails.QuotaFailure); len(failure.GetViolations()) != 1 || failure.Violations[0].Subject != group {
		t.Errorf("%s: the detail is %v, want a violation of %s", what, st.Details(), group)
	}
}

func wantStatus(t *testing.T, what string, err error, code codes.Code, text string) {
	t.Helper()
	if st := status.Convert(err); st.Code() != code || !strings.Contains(st.Message(), text) {
		t.Errorf("%s: got %v, want %v with %q", what, err, code, text)
	}
}

func putOf(key string, value []byte) *pb.RequestOp {
	return putOp(&pb.PutRequest{Key: []byte(key), Value: value})
}

func getOf(key string) *pb.RequestOp { return rangeOp(&pb.RangeRequest{Key: []byte(key)}) }

func deleteOf(key, end string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}}
}

func nestedOf(t *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: t}}
}

func ops(list ...*pb.RequestOp) []*pb.RequestOp { return list }

func modIs(key string, revision int64) []*pb.Compare {
	return []*pb.Compare{{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}}
}

func watchOf(key, end string) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(key), RangeEnd: []byte(end)}}}
}

// watch returns a stream on which etcd has confirmed the watch.
func watch(ctx context.Context, t *testing.T, conn *grpc.ClientConn, key, end string) pb.Watch_WatchClient {
	t.Helper()
	stream := must(pb.NewWatchClient(conn).Watch(ctx))(t)
	if err := errors.Join(stream.Send(watchOf(key, end)), errOf(stream.Recv())); err != nil {
		t.Fatal(err)
	}
	return stream
}

type httpReply struct {
	Code              int
	ContentType, Body string
}

// fetch makes an HTTP request; headers are names and values in turn.
func fetch(t *testing.T, client *http.Client, method, url, body string, headers ...string) httpReply {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body)))(t)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return httpReply{reply.StatusCode, reply.Header.Get("Content-Type"), string(must(io.ReadAll(reply.Body))(t))}
}
