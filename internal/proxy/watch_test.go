package proxy

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const watchRefusal = "quotaproxy: quota exceeded for t/a: it has 2 watches open"

func (r *rig) limit(settings keyspace.Settings) {
	r.enforcer.SetRules(r.enforcer.Policy().Rules, map[string]keyspace.Settings{"t": settings}, false)
}

func (r *rig) load(group string) activity.Load {
	g, _, _ := r.enforcer.Group(group)
	return g.Load
}

func (r *rig) awaitWatchers(group string, want int64) {
	r.t.Helper()
	etcdtest.Eventually(r.t, "the watchers of "+group, func() error {
		if got := r.load(group).Watchers; got != want {
			return fmt.Errorf("got %d, want %d", got, want)
		}
		return nil
	})
}

// create asks for one more watch on a stream that has no events under way.
func create(t *testing.T, stream pb.Watch_WatchClient, request *pb.WatchRequest) *pb.WatchResponse {
	t.Helper()
	if err := stream.Send(request); err != nil {
		t.Fatal(err)
	}
	return must(stream.Recv())(t)
}

func TestWatchersAndTheirBytesAreCounted(t *testing.T) {
	t.Parallel()
	r := start(t)
	ctx, hangUp := context.WithCancel(r.ctx)
	defer hangUp()
	stream := watch(ctx, t, r.conn, "/t/a/", "/t/a0")
	second := create(t, stream, watchOf("/t/a/k", ""))
	create(t, stream, watchOf("/t/", "/t0"))
	create(t, stream, watchOf("/t/a/z", "/t/a/b")) // which etcd turns down
	r.awaitWatchers("t/a", 2)

	revision := must(r.etcd.Client.Do(r.ctx, etcdtest.Put("/t/a/k", 10_000)))(t).Put().Header.Revision
	for range 3 {
		must(stream.Recv())(t)
	}
	if own, spanning := r.load("t/a"), r.enforcer.Usage().SpanningReads; own.ReadBytes/10_000 != 2 || spanning.ReadBytes/10_000 != 1 || spanning.Watchers != 1 {
		t.Errorf("the group has %+v, and no group %+v", own, spanning)
	}

	create(t, stream, &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: second.WatchId}}})
	r.awaitWatchers("t/a", 1)
	must(r.etcd.Client.Compact(r.ctx, revision))(t)
	compacted := watchOf("/t/a/k", "")
	compacted.GetCreateRequest().StartRevision = 1
	if create(t, stream, compacted); must(stream.Recv())(t).CompactRevision != revision {
		t.Error("etcd did not cancel a compacted watch")
	}
	r.awaitWatchers("t/a", 1)

	r.enforcer.SetRules(must(keyspace.Compile([]keyspace.Rule{{Name: "all", Prefixes: []string{"/t/"}}}))(t), nil, false)
	r.awaitWatchers("all", 2)
	hangUp()
	r.awaitWatchers("all", 0)
}

func TestMaxWatchersTurnsDownOnlyTheNewWatch(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.limit(keyspace.Settings{MaxWatchers: new(int64(2))})
	client := r.client()
	open := func(ctx context.Context, key string) (clientv3.WatchChan, error) {
		events := client.Watch(ctx, key, clientv3.WithCreatedNotify())
		first := <-events
		return events, first.Err()
	}
	brief, cancel := context.WithCancel(r.ctx)
	defer cancel()
	kept := must(open(r.ctx, "/t/a/k"))(t)
	must(open(brief, "/t/a/k"))(t)
	if _, err := open(r.ctx, "/t/a/k"); err == nil || !strings.Contains(err.Error(), watchRefusal) {
		t.Errorf("a third watch got %v", err)
	}

	// The JSON gateway takes the same path.
	body := fmt.Sprintf(`{"create_request":{"key":%q}}`, base64.StdEncoding.EncodeToString([]byte("/t/a/k")))
	reply, err := http.Post(r.url+"/v3/watch", "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	var first json.RawMessage
	if err := json.NewDecoder(reply.Body).Decode(&first); err != nil || !strings.Contains(string(first), watchRefusal) {
		t.Errorf("JSON got %s, %v", first, err)
	}

	// Answers keep the order of requests that did not wait for them.
	stream := must(pb.NewWatchClient(r.conn).Watch(r.ctx))(t)
	keys := []string{"/t/b/k", "/t/a/k", "/t/a/k", "/t/b/k", "/t/a/k", "/other"}
	for _, key := range keys {
		if err := stream.Send(watchOf(key, "")); err != nil {
			t.Fatal(err)
		}
	}
	for i, key := range keys {
		got, refused := must(stream.Recv())(t), key == "/t/a/k"
		if !got.Created || got.Canceled != refused || (got.WatchId == -1) != refused || strings.HasPrefix(got.CancelReason, watchRefusal) != refused || got.Header.Revision == 0 {
			t.Errorf("answer %d, for %s: %v", i, key, got)
		}
	}

	must(client.Put(r.ctx, "/t/a/k", ""))(t)
	if got := <-kept; len(got.Events) != 1 {
		t.Errorf("the first watch got %+v", got)
	}
	cancel()
	r.awaitWatchers("t/a", 1)
	must(open(r.ctx, "/t/a/k"))(t)

	r.limit(keyspace.Settings{MaxWatchers: new(int64(2)), Mode: new(keyspace.Warn)})
	must(open(r.ctx, "/t/a/k"))(t)
	if load := r.load("t/a"); load.RefusedWatches != 6 || load.Watchers != 3 {
		t.Errorf("the group has %+v", load)
	}
}

func TestAWatchOfKubernetesKeysIsNeverTurnedDown(t *testing.T) {
	t.Parallel()
	r := start(t)
	none := keyspace.Settings{Mode: new(keyspace.Hard), MaxWatchers: new(int64(0))}
	r.enforcer.SetRules(must(keyspace.Compile([]keyspace.Rule{
		{Name: "all", Prefixes: []string{""}, Settings: none},
		{Name: "hosted", Kubernetes: &keyspace.Kubernetes{Prefixes: []string{"/hosted/{cluster}"}, Per: keyspace.PerCluster}, Settings: none},
	}))(t), nil, false)
	stream := must(pb.NewWatchClient(r.conn).Watch(r.ctx))(t)
	for key, refused := range map[string]bool{"/registry/pods/": false, "/hosted/c1/pods/": false, "compact_rev_key": false, "/app/": true} {
		if got := create(t, stream, watchOf(key, clientv3.GetPrefixRangeEnd(key))); got.Canceled != refused {
			t.Errorf("%s: %v", key, got)
		}
	}
	r.awaitWatchers("hosted/c1", 1)
}

func TestACallerWithNoRightLearnsNothingOfWatchers(t *testing.T) {
	t.Parallel()
	r := start(t, followAsRoot(t))
	r.limit(keyspace.Settings{MaxWatchers: new(int64(2))})
	addUsers(r.ctx, t, r.etcd.Client)
	must(r.client().AuthEnable(r.ctx))(t)
	streamOf := func(name string) pb.Watch_WatchClient {
		token := must(pb.NewAuthClient(r.conn).Authenticate(r.ctx, &pb.AuthenticateRequest{Name: name, Password: password}))(t).Token
		return must(pb.NewWatchClient(r.conn).Watch(metadata.AppendToOutgoingContext(r.ctx, rpctypes.TokenFieldNameGRPC, token)))(t)
	}
	a, b := streamOf("a"), streamOf("b")
	for i := range 3 {
		if got := create(t, b, watchOf("/t/a/k", "")); !strings.Contains(got.CancelReason, "permission denied") {
			t.Errorf("another tenant got %v", got)
		}
		if got := create(t, a, watchOf("/t/a/k", "")); strings.HasPrefix(got.CancelReason, watchRefusal) != (i == 2) || got.Canceled != (i == 2) {
			t.Errorf("watch %d got %v", i, got)
		}
	}
}

func TestAWatchFromFarBackWaitsForSeats(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.limit(keyspace.Settings{MaxConcurrency: new(int64(2))})
	r.putBig(4, 1<<19) // another tenant's history costs etcd as much
	recent := r.fill("/t/a/k")
	holder := r.enforcer.NewCall(&enforce.Op{Key: []byte("/t/a/k")})
	if err := holder.Sit(r.ctx, func(context.Context) error { return nil }); err != nil {
		t.Fatal(err)
	}
	from := func(revision int64) pb.Watch_WatchClient {
		request := watchOf("/t/a/k", "")
		request.GetCreateRequest().StartRevision = revision
		stream := must(pb.NewWatchClient(r.conn).Watch(r.ctx))(t)
		if err := stream.Send(request); err != nil {
			t.Fatal(err)
		}
		return stream
	}
	delivers := func(stream pb.Watch_WatchClient) {
		t.Helper()
		if !must(stream.Recv())(t).Created || len(must(stream.Recv())(t).Events) != 1 {
			t.Error("a watch lost its event")
		}
	}
	far := []pb.Watch_WatchClient{from(1), from(1), from(2)}
	r.awaitWatchers("t/a", 3)
	r.awaitSeats("t/a", 1, 1) // they share a turn
	delivers(from(recent))
	r.awaitSeats("t/a", 1, 1)

	holder.Rise(false)
	for _, stream := range far {
		delivers(stream)
	}
	r.awaitSeats("t/a", 0, 0)
	if q := r.load("t/a").Queues; q == nil || q[activity.Replay].Waited == 0 || q[activity.Seat].Waited != 0 {
		t.Errorf("the waits are %+v, want a replay's alone", q)
	}
}

func TestTheWatchesOfOneStreamCountAsCalls(t *testing.T) {
	t.Parallel()
	r := start(t, func(s *setup) { s.Limits.MaxCalls = 4 })
	stream := watch(r.ctx, t, r.conn, "k", "")
	long := watchOf(strings.Repeat("k", callBytes), "")
	for range 3 {
		create(t, stream, long)
	}
	r.awaitMetric("quotaproxy_open_calls", 4)
	_ = stream.Send(long) // Recv has the error
	wantStatus(t, "one more", errOf(stream.Recv()), codes.Unavailable, "limits.max_calls")
	r.awaitMetric("quotaproxy_open_calls", 0)
}
