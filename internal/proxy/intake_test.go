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
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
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
	if version := must(r.etcd.Client.Get(r.ctx, "k"))(t).Kvs[0].Version; version != 5 {
		t.Errorf("%d puts were applied, want 5", version)
	}
}

func TestHugeRequestsTakeTurnsAndLetOthersPass(t *testing.T) {
	r := start(t)
	r.mu.Lock() // which every new connection takes
	r.tiers[0].upTo, r.tiers[1].upTo = 1<<20, 2<<20
	r.mu.Unlock()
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
	t.Parallel() // it waits out arrivalTime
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
		waiters[i] = &intake{tiers: r.tiers, ctx: r.ctx, evict: func() {}}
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

func TestAWaitingCampaignHoldsNoPlace(t *testing.T) {
	r := start(t)
	elections := v3electionpb.NewElectionClient(r.conn)
	request := &v3electionpb.CampaignRequest{Name: []byte("e"), Value: make([]byte, 2*smallRequest)}
	must(elections.Campaign(r.ctx, request))(t)
	go func() { _, _ = elections.Campaign(r.ctx, request) }()
	r.awaitKeys("e/", 2)
	r.awaitTier(0, 0, 0)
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
