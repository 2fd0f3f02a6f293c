package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestShutdownFinishesCallsAndEndsStreams(t *testing.T) {
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	r := startOn(t, etcd, func(s *setup) { s.forward.Endpoints = []string{link.URL} })
	watching := watch(r.ctx, t, r.conn, "k", "")
	locks, request := v3lockpb.NewLockClient(r.conn), &v3lockpb.LockRequest{Name: []byte("l")}
	must(locks.Lock(r.ctx, request))(t)
	locked, written, stopped := make(chan error, 1), make(chan error, 1), make(chan error, 1)
	go func() { locked <- errOf(locks.Lock(r.ctx, request)) }()
	r.awaitKeys("l/", 2)
	overJSON, err := http.Post(r.url+"/v3/watch", "application/json", strings.NewReader(`{"create_request":{"key":"aw=="}}`))
	if err != nil {
		t.Fatal(err)
	}
	defer overJSON.Body.Close()
	silent := must(net.Dial("tcp", r.addr))(t)
	defer silent.Close()

	link.Freeze()
	go func() { written <- errOf(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/k")})) }()
	r.awaitReservations(1)
	go func() { stopped <- r.Shutdown(r.ctx) }()
	wantStatus(t, "the watch", errOf(watching.Recv()), codes.Unavailable, "shutting down")
	wantStatus(t, "the waiting lock", <-locked, codes.Unavailable, "shutting down")
	if body := must(io.ReadAll(overJSON.Body))(t); !strings.Contains(string(body), "shutting down") {
		t.Errorf("the JSON watch ended with %s", body)
	}
	link.Resume()
	if err := errors.Join(<-written, <-stopped); err != nil {
		t.Errorf("the put in flight, or Shutdown: %v", err)
	}
	r.awaitMetric("quotaproxy_open_connections", 0)
}

func TestShutdownKeepsItsDeadline(t *testing.T) {
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	r := startOn(t, etcd, func(s *setup) { s.forward.Endpoints = []string{link.URL} })
	link.Freeze()
	go func() { _, _ = r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/k")}) }()
	r.awaitReservations(1)
	// The call is waited for, however quiet it is.
	ctx, cancel := context.WithTimeout(r.ctx, 2*quietTime)
	defer cancel()
	if err := r.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the deadline's error", err)
	}
	r.awaitMetric("quotaproxy_open_connections", 0)
}

func TestShutdownTurnsAwayAWriteThatIsStillQueued(t *testing.T) {
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	r := startOn(t, etcd, func(s *setup) { s.forward.Endpoints = []string{link.URL} })
	link.Freeze()
	sent, queued, stopped := make(chan error, 1), make(chan error, 1), make(chan error, 1)
	put := func(key string) error {
		return errOf(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte(key), Value: tooBig[100:]}))
	}
	r.rights.mu.Lock()
	r.rights.authUntil = time.Now().Add(time.Hour) // or the second would wait for the link instead
	r.rights.mu.Unlock()
	go func() { sent <- put("/t/a/sent") }()
	r.awaitReservations(1)
	go func() { queued <- put("/t/a/queued") }()
	etcdtest.Eventually(t, "the second put to queue", func() error {
		if h := r.enforcer.Health(); h.Waiting != 1 {
			return fmt.Errorf("%+v", h)
		}
		return nil
	})
	go func() { stopped <- r.Shutdown(r.ctx) }()
	wantStatus(t, "the queued put", <-queued, codes.Unavailable, "shutting down")
	link.Resume()
	if err := errors.Join(<-sent, <-stopped); err != nil {
		t.Errorf("the put in flight, or Shutdown: %v", err)
	}
}

func TestShutdownDoesNotWaitForStuckClients(t *testing.T) {
	r := start(t)
	post := func(path, body string, length int) {
		conn := must(net.Dial("tcp", r.addr))(t)
		t.Cleanup(func() { _ = conn.Close() })
		must(fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: proxy\r\nContent-Length: %d\r\n\r\n%s", path, length, body))(t)
	}
	const watchAll = `{"create_request":{"key":"AA==","range_end":"AA=="}}`
	post("/v3/watch", watchAll, len(watchAll)) // never read
	r.awaitMetric("quotaproxy_open_streams", 1)
	post("/v3/kv/put", `{"key":`, 100) // never finished
	r.stall(32, 256<<10)
	link := etcdtest.NewLink(t, r.url)
	must(etcdtest.Client(t, link.URL).Get(r.ctx, "k"))(t)
	link.Freeze() // an idle client

	if err := r.Shutdown(r.ctx); err != nil {
		t.Errorf("it waited until its deadline: %v", err)
	}
	r.awaitMetric("quotaproxy_open_streams", 0)
	r.awaitMetric("quotaproxy_open_connections", 0)
}

func TestShutdownLetsASlowReaderHaveItsReply(t *testing.T) {
	r := start(t)
	const size = 1 << 20
	must(r.etcd.Client.Put(r.ctx, "k", strings.Repeat("x", size)))(t)
	link := etcdtest.NewLink(t, r.url)
	// The connection's window lets 64 KiB through in each delay, so 1 MiB takes three quiet times.
	conn := must(grpc.NewClient(strings.TrimPrefix(link.URL, "http://"),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticConnWindowSize(64<<10)))(t)
	defer conn.Close()
	kv := pb.NewKVClient(conn)
	link.Delay(quietTime / 5)
	answer := make(chan error, 1)
	go func() { answer <- errOf(kv.Range(r.ctx, &pb.RangeRequest{Key: []byte("k")})) }()
	r.awaitMetric("quotaproxy_requests_total", 1, "Range")
	if err := errors.Join(r.Shutdown(r.ctx), <-answer); err != nil {
		t.Error(err)
	}
}

func TestAWatchResumesOnAnotherProxy(t *testing.T) {
	etcd := etcdtest.Start(t)
	first, second := startOn(t, etcd), startOn(t, etcd)
	client := must(clientv3.New(clientv3.Config{Endpoints: []string{first.url}, Logger: zap.NewNop()}))(t)
	defer client.Close()
	events := client.Watch(second.ctx, "k", clientv3.WithCreatedNotify())
	<-events
	client.SetEndpoints(first.url, second.url)

	const count = 100
	stopped := make(chan error, 1)
	for i := range count {
		if i == count/2 {
			go func() { stopped <- first.Shutdown(first.ctx) }()
		}
		must(etcd.Client.Put(second.ctx, "k", "v"))(t)
	}
	if err := <-stopped; err != nil {
		t.Fatal(err)
	}
	must(etcd.Client.Put(second.ctx, "k", "last"))(t)
	for version := int64(0); version <= count; {
		reply, open := <-events
		if !open || reply.Err() != nil {
			t.Fatalf("the watch ended at version %d: %v", version, reply.Err())
		}
		for _, event := range reply.Events {
			if version++; event.Kv.Version != version {
				t.Fatalf("got version %d, want %d", event.Kv.Version, version)
			}
		}
	}
}
