package proxy

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"golang.org/x/net/websocket"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

// occupy takes all but some places of the lowest tier.
func (r *rig) occupy(spare int) (vacate func()) {
	places := r.tiers[0].places
	taken := cap(places) - spare
	for range taken {
		places <- struct{}{}
	}
	return func() {
		for range taken {
			<-places
		}
	}
}

func (r *rig) awaitTier(i, taken, waiting int) {
	r.t.Helper()
	etcdtest.Eventually(r.t, "the places", func() error {
		if tier := r.tiers[i]; len(tier.places) != taken || int(tier.waiting.Load()) != waiting {
			return fmt.Errorf("%d taken and %d waiting, want %d and %d", len(tier.places), tier.waiting.Load(), taken, waiting)
		}
		return nil
	})
}

func (r *rig) awaitEmptyBudget() {
	r.t.Helper()
	etcdtest.Eventually(r.t, "the budget", func() error {
		if !r.tiers[0].budget.TryAcquire(wholeBudget) {
			return errors.New("some is taken")
		}
		r.tiers[0].budget.Release(wholeBudget)
		return nil
	})
}

func jsonPut(value []byte) string {
	return fmt.Sprintf(`{"key":"aw==","value":%q}`, base64.StdEncoding.EncodeToString(value))
}

func postOK(client *http.Client, url, body string) error {
	reply, err := client.Post(url, "application/json", strings.NewReader(body))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if text, err := io.ReadAll(reply.Body); err != nil || reply.StatusCode != http.StatusOK {
		return errors.Join(err, errors.New(string(text)))
	}
	return nil
}

func TestALargeRequestOnAnyRouteWaitsForAPlace(t *testing.T) {
	r := start(t)
	zeros, noise := make([]byte, 2*smallRequest), make([]byte, 2*smallRequest)
	must(rand.NewChaCha8([32]byte{}).Read(noise))(t)
	put := func(value []byte, options ...grpc.CallOption) error {
		return errOf(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("k"), Value: value}, options...))
	}
	overSocket := func(path, request, want string) error {
		socket, err := websocket.Dial("ws://"+r.addr+path, "", r.url)
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = socket.Close() })
		var reply string
		if err := errors.Join(websocket.Message.Send(socket, request), websocket.Message.Receive(socket, &reply)); err != nil || !strings.Contains(reply, want) {
			return errors.Join(err, errors.New(reply))
		}
		return nil
	}
	routes := map[string]func() error{
		"plain":         func() error { return put(zeros) },
		"gzip of zeros": func() error { return put(zeros, grpc.UseCompressor(gzip.Name)) },
		"gzip of noise": func() error { return put(noise, grpc.UseCompressor(gzip.Name)) },
		"JSON":          func() error { return postOK(http.DefaultClient, r.url+"/v3/kv/put", jsonPut(zeros)) },
		"a Txn of many operations": func() error {
			reads := nestedOf(&pb.TxnRequest{Success: slices.Repeat(ops(getOf("x")), 60)})
			return errOf(r.kv.Txn(r.ctx, &pb.TxnRequest{Success: slices.Repeat(ops(reads), 10)}))
		},
		"a stream": func() error {
			stream, err := pb.NewWatchClient(r.conn).Watch(r.ctx, grpc.UseCompressor(gzip.Name))
			if err != nil {
				return err
			}
			return errors.Join(stream.Send(watchOf(string(zeros), "")), errOf(stream.Recv()))
		},
		"a websocket": func() error { return overSocket("/v3/watch", `{"create_request":`+jsonPut(zeros)+`}`, "created") },
	}
	vacate := r.occupy(0)
	var requests errgroup.Group
	for name, send := range routes {
		requests.Go(func() error {
			if err := send(); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	full := cap(r.tiers[0].places)
	r.awaitTier(0, full, len(routes))
	r.awaitMetric("quotaproxy_waiting_requests", float64(len(routes)))

	// One more gives up, and a small request does not wait.
	ctx, leave := context.WithCancel(r.ctx)
	go func() { _, _ = r.kv.Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: zeros}) }()
	r.awaitTier(0, full, len(routes)+1)
	leave()
	r.awaitTier(0, full, len(routes))
	if err := put(zeros[:smallRequest/2], grpc.UseCompressor(gzip.Name)); err != nil {
		t.Fatal(err)
	}

	vacate()
	if err := requests.Wait(); err != nil {
		t.Fatal(err)
	}
	r.awaitTier(0, 0, 0) // although the streams are still open
	r.awaitMetric("quotaproxy_waiting_requests", 0)
	r.awaitEmptyBudget()
	if version := must(r.etcd.Client.Get(r.ctx, "k"))(t).Kvs[0].Version; version != 5 {
		t.Errorf("%d puts were applied, want 5", version)
	}
}

func TestHugeRequestsTakeTurnsAndLetOthersPass(t *testing.T) {
	r := start(t)
	r.origins.mu.Lock() // which every new connection takes
	r.tiers[0].upTo, r.tiers[1].upTo = 1<<20, 2<<20
	r.origins.mu.Unlock()
	top := r.tiers[2].places
	top <- struct{}{}
	const count = 6
	huge, answers := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 3<<20)}, make(chan error, count)
	for range count {
		go func() { answers <- errOf(r.kv.Put(r.ctx, huge, grpc.UseCompressor(gzip.Name))) }()
	}
	r.awaitTier(2, 1, 4)
	r.awaitTier(1, 4, count-4)
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 2*smallRequest)}))(t)
	<-top
	for range count {
		wantStatus(t, "a huge put", <-answers, codes.ResourceExhausted, "larger than max") // etcd's limit
	}
	for i := range r.tiers {
		r.awaitTier(i, 0, 0)
	}
}

func TestASenderThatStallsLosesItsPlace(t *testing.T) {
	t.Parallel() // it waits out stallTime
	r := start(t)
	r.occupy(2)
	full := cap(r.tiers[0].places)
	large := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 2*smallRequest)}
	// Neither ends its request.
	overGRPC := must(r.conn.NewStream(r.ctx, bothWays, pb.KV_Put_FullMethodName))(t)
	overHTTP := must(net.Dial("tcp", r.addr))(t)
	defer overHTTP.Close()
	if err := errors.Join(overGRPC.SendMsg(large), errOf(fmt.Fprintf(overHTTP,
		"POST /v3/kv/put HTTP/1.1\r\nHost: proxy\r\nContent-Length: 9999999\r\n\r\n%s", jsonPut(large.Value)[:2*smallRequest]))); err != nil {
		t.Fatal(err)
	}
	r.awaitTier(0, full, 0)

	// Each is evicted only while someone waits, so keep what the first one frees.
	var waiters [2]*intake
	var waiting errgroup.Group
	for i := range waiters {
		waiters[i] = &intake{tiers: r.tiers, sender: new(sender), ctx: r.ctx, evict: func() {}}
		waiting.Go(func() error { return waiters[i].grow(2 * smallRequest) })
	}
	if err := waiting.Wait(); err != nil {
		t.Fatal(err)
	}
	wantStatus(t, "the stalled call", overGRPC.RecvMsg(&pb.PutResponse{}), codes.Unavailable, "to arrive")
	if reply, _ := io.ReadAll(overHTTP); !strings.Contains(string(reply), `"error":"quotaproxy: request not forwarded: it was too slow`) {
		t.Errorf("the stalled JSON got %s", reply)
	}
	waiters[0].close()
	waiters[1].close()
	r.awaitKeys("k", 0)
	must(r.kv.Put(r.ctx, large))(t)
}

func TestWritesThatWaitForSeatsLeaveTheirPlacesIfTheyFitTheBudget(t *testing.T) {
	r := start(t)
	r.enforcer.SetRules(r.enforcer.Policy().Rules, map[string]keyspace.Settings{"t": {MaxConcurrency: new(int64(2)), MaxBytes: new(int64(1 << 30))}}, false)
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/k")}))(t)
	var seated [2]*enforce.Call
	for i := range seated {
		seated[i] = r.enforcer.NewCall(&enforce.Op{Key: []byte("/t/a/k")})
		seated[i].Authorized = true
		if err := seated[i].Sit(r.ctx, nil); err != nil {
			t.Fatal(err)
		}
	}
	full, value := cap(r.tiers[0].places), make([]byte, 300_000)
	vacate := r.occupy(1)
	const taken = wholeBudget - 1_100_000 // leaves room for two over gRPC and one as JSON
	if !r.tiers[0].budget.TryAcquire(taken) {
		t.Fatal("the budget is in use")
	}
	put := func(key string, options ...grpc.CallOption) error {
		return errOf(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte(key), Value: value}, options...))
	}
	var writes errgroup.Group
	writes.Go(func() error { return put("/t/a/k", grpc.UseCompressor(gzip.Name)) })
	writes.Go(func() error {
		body := strings.Replace(jsonPut(value), "aw==", base64.StdEncoding.EncodeToString([]byte("/t/a/j")), 1)
		return postOK(http.DefaultClient, r.url+"/v3/kv/put", body)
	})
	writes.Go(func() error { return put("/t/a/l") })
	r.awaitSeats("t/a", 2, 3)
	r.awaitTier(0, full-1, 0)
	if err := put("/t/b/k"); err != nil {
		t.Fatalf("the neighbour: %v", err)
	}

	writes.Go(func() error { return put("/t/a/m") })
	r.awaitSeats("t/a", 2, 4)
	r.awaitTier(0, full, 0) // it did not fit

	for _, call := range seated {
		call.Rise(false)
	}
	if err := writes.Wait(); err != nil {
		t.Fatal(err)
	}
	vacate()
	r.tiers[0].budget.Release(taken)
	r.awaitTier(0, 0, 0)
	r.awaitEmptyBudget()
}

func TestAWaitingCampaignHoldsNoPlace(t *testing.T) {
	r := start(t)
	elections := v3electionpb.NewElectionClient(r.conn)
	request := &v3electionpb.CampaignRequest{Name: []byte("e"), Value: make([]byte, 2*smallRequest)}
	must(elections.Campaign(r.ctx, request))(t)
	go func() { _, _ = elections.Campaign(r.ctx, request) }()
	r.awaitKeys("e/", 2)
	r.awaitTier(0, 0, 0)
	r.awaitEmptyBudget()
}

func TestRequestsThatWaitDoNotStarveTheirHTTP2Connection(t *testing.T) {
	ca := certtest.NewCA(t)
	pair := ca.Issue("")
	r := start(t, func(s *setup) {
		s.TLS = must(listener.TLS(config.ServerTLS{CertFile: pair.CertFile, KeyFile: pair.KeyFile}, nil))(t)
	})
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: ca.ClientTLS(pair), ForceAttemptHTTP2: true}}
	defer client.CloseIdleConnections()
	post := func(size int) error {
		return postOK(client, "https://"+r.addr+"/v3/kv/put", jsonPut(make([]byte, size)))
	}
	if err := post(1); err != nil { // opens the one connection
		t.Fatal(err)
	}
	r.occupy(0)
	const count = 8
	var requests errgroup.Group
	for range count {
		requests.Go(func() error { return post(2 * smallRequest) })
	}
	r.awaitTier(0, cap(r.tiers[0].places), count)
	<-r.tiers[0].places
	if err := requests.Wait(); err != nil {
		t.Error(err)
	}
}
