package proxy

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	testBudget = 16 << 20
	listBytes  = 2 << 20
)

var bigList = &pb.RangeRequest{Key: []byte("/big/"), RangeEnd: []byte("/big0")}

// startWithList has a small budget, and listBytes under /big/ as of the revision.
func startWithList(t *testing.T) (r *rig, revision int64) {
	r = start(t, func(s *setup) { s.Limits.MaxReplyMemory = testBudget })
	return r, r.putBig(4, listBytes/4)
}

func (r *rig) putBig(keys, size int) (revision int64) {
	r.t.Helper()
	for i := range keys {
		revision = must(r.etcd.Client.Do(r.ctx, etcdtest.Put(fmt.Sprint("/big/", i), size)))(r.t).Put().Header.Revision
	}
	if err := r.enforcer.CatchUp(r.ctx); err != nil {
		r.t.Fatal(err)
	}
	return revision
}

// narrowConn takes little of a reply until that is read.
func (r *rig) narrowConn(options ...grpc.DialOption) *grpc.ClientConn {
	conn := must(grpc.NewClient(r.addr, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(64<<10), grpc.WithDefaultCallOptions(anySize))...))(r.t)
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// send makes a call whose reply is left for the test to read.
func send[Request any](ctx context.Context, t *testing.T, conn *grpc.ClientConn, path string, request *Request, options ...grpc.CallOption) grpc.ClientStream {
	t.Helper()
	stream := must(conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, path, options...))(t)
	if err := stream.SendMsg(request); err != nil {
		t.Fatal(err)
	}
	return stream
}

// awaitWaiting returns once at least so many replies wait, within the bound on memory.
func (r *rig) awaitWaiting(replies int, bound float64) {
	r.t.Helper()
	etcdtest.Eventually(r.t, "waiting replies", func() error {
		if held := r.budget.inUse(); held > bound {
			r.t.Fatalf("replies hold %.0f bytes", held)
		}
		if got := metric(r.t, r.registry, "quotaproxy_waiting_replies"); got < float64(replies) {
			return fmt.Errorf("got %v, want %d", got, replies)
		}
		return nil
	})
}

func (r *rig) awaitNoReplies() {
	r.t.Helper()
	r.awaitMetric("quotaproxy_reply_memory_bytes", 0)
	r.awaitMetric("quotaproxy_waiting_replies", 0)
}

func TestUnreadRepliesWaitWhileANeighbourReadsAndNoneIsLost(t *testing.T) {
	t.Parallel()
	const count = 12
	r, revision := startWithList(t)
	// The ledger foresees nothing of this one.
	past := &pb.RangeRequest{Key: []byte("/past/"), RangeEnd: []byte("/past0")}
	for i := range 4 {
		past.Revision = must(r.etcd.Client.Do(r.ctx, etcdtest.Put(fmt.Sprint("/past/", i), listBytes/4)))(t).Put().Header.Revision
	}
	must(r.etcd.Client.Delete(r.ctx, "/past/", clientv3.WithPrefix()))(t)
	rewatch := watchOf("/big/", "/big0")
	rewatch.GetCreateRequest().StartRevision = revision - 3

	list := func(request *pb.RangeRequest, options ...grpc.CallOption) func(*grpc.ClientConn) func() int {
		return func(conn *grpc.ClientConn) func() int {
			stream, reply := send(r.ctx, t, conn, pb.KV_Range_FullMethodName, request, options...), &pb.RangeResponse{}
			return func() int { _ = stream.RecvMsg(reply); return len(reply.Kvs) }
		}
	}
	for name, ask := range map[string]func(*grpc.ClientConn) (keys func() int){
		"a list":           list(bigList),
		"a list with gzip": list(bigList, grpc.UseCompressor(gzip.Name)),
		"a past list":      list(past),
		"a past value": func(conn *grpc.ClientConn) func() int {
			keys := list(&pb.RangeRequest{Key: []byte("/past/0"), Revision: past.Revision})(conn)
			return func() int { return 4 * keys() }
		},
		"a write": func(conn *grpc.ClientConn) func() int {
			stream, reply := send(r.ctx, t, conn, pb.KV_Txn_FullMethodName, &pb.TxnRequest{Success: ops(rangeOp(past), putOf("k", nil))}), &pb.TxnResponse{}
			return func() int {
				if stream.RecvMsg(reply) != nil {
					return 0
				}
				return len(reply.Responses[0].GetResponseRange().Kvs)
			}
		},
		"a watch": func(conn *grpc.ClientConn) func() int {
			stream := send(r.ctx, t, conn, pb.Watch_Watch_FullMethodName, rewatch)
			return func() int {
				reply := &pb.WatchResponse{}
				for err := error(nil); err == nil && len(reply.Events) == 0; {
					err = stream.RecvMsg(reply)
				}
				return len(reply.Events)
			}
		},
	} {
		conn, keys := r.narrowConn(), make(chan int, count)
		var reads []func() int
		for range count {
			reads = append(reads, ask(conn))
		}
		r.awaitWaiting(count/2, testBudget/2)
		if got := must(r.kv.Range(r.ctx, bigList))(t); len(got.Kvs) != 4 {
			t.Errorf("beside %s, the neighbour got %d keys", name, len(got.Kvs))
		}
		must(pb.NewKVClient(conn).Put(r.ctx, &pb.PutRequest{Key: []byte("small")}))(t)
		for _, read := range reads {
			go func() { keys <- read() }()
		}
		for range count {
			if got := <-keys; got != 4 {
				t.Errorf("%s: got %d keys in the end", name, got)
			}
		}
		r.awaitNoReplies()
	}
	r.awaitReservations(0)
	if q := r.enforcer.Loads().Queues(); q[activity.Memory].Waited == 0 {
		t.Errorf("the waits are %+v, with none for memory", q)
	}
}

func TestAReplyLargerThanTheBudgetPasses(t *testing.T) {
	t.Parallel()
	r := start(t, func(s *setup) { s.Limits.MaxReplyMemory = listBytes / 2 })
	r.putBig(4, listBytes/4)
	if got := must(r.kv.Range(r.ctx, bigList))(t); len(got.Kvs) != 4 {
		t.Errorf("gRPC got %d keys", len(got.Kvs))
	}
	if got := fetch(t, http.DefaultClient, "POST", r.url+"/v3/kv/range", "{"+bigSpan+"}"); len(got.Body) < listBytes {
		t.Errorf("JSON got %+v", got)
	}
	r.awaitNoReplies()
}

func TestRepliesThatAreGivenUpLeaveNoClaim(t *testing.T) {
	t.Parallel()
	r, _ := startWithList(t)
	for _, hangUp := range []bool{false, true} {
		ctx, giveUp := context.WithCancel(r.ctx)
		conn := r.narrowConn()
		for range 10 {
			send(ctx, t, conn, pb.KV_Range_FullMethodName, bigList)
		}
		if r.awaitWaiting(8, testBudget); hangUp {
			_ = conn.Close()
		}
		giveUp()
		etcdtest.Eventually(t, "the claims", func() error {
			if runtime.GC(); r.budget.inUse() > 0 {
				return errors.New("some are left")
			}
			return nil
		})
		r.awaitMetric("quotaproxy_open_calls", 0)
	}
}

func TestAClientThatNeverReadsIsCutOffAndKeepsNoSeat(t *testing.T) {
	t.Parallel() // it waits out patience
	r, _ := startWithList(t)
	rules := must(keyspace.Compile([]keyspace.Rule{{
		Name: "big", Prefixes: []string{"/big/"}, Settings: keyspace.Settings{Mode: new(keyspace.Hard), MaxConcurrency: new(int64(2))},
	}}))(t)
	r.enforcer.SetRules(rules, nil, false)
	healthy := watch(r.ctx, t, r.conn, "/big/", "/big0")
	conn := r.narrowConn()
	var unread grpc.ClientStream
	for range 20 {
		unread = send(r.ctx, t, conn, pb.KV_Range_FullMethodName, bigList)
	}
	r.awaitWaiting(18, testBudget)
	must(r.kv.Range(r.ctx, bigList))(t)
	r.awaitMetric("quotaproxy_cut_connections_total", 0)

	r.awaitMetric("quotaproxy_cut_connections_total", 1, "max_reply_memory")
	wantStatus(t, "an unread list", unread.RecvMsg(&pb.RangeResponse{}), codes.Unavailable, "")
	r.putBig(1, 100)
	must(healthy.Recv())(t)
	r.awaitNoReplies()
}

var bigSpan = fmt.Sprintf(`"key":%q,"range_end":%q`, base64.StdEncoding.EncodeToString(bigList.Key), base64.StdEncoding.EncodeToString(bigList.RangeEnd))

func TestUnreadJSONWaitsForTheBudget(t *testing.T) {
	t.Parallel()
	const size, count = 8 << 20, 4 // more than a socket takes
	r := start(t, func(s *setup) { s.Limits.MaxReplyMemory = testBudget })
	r.putBig(8, size/8)
	post := func(path, body string) io.Closer {
		c := must(net.Dial("tcp", r.addr))(t)
		must(fmt.Fprintf(c, "POST %s HTTP/1.1\r\nHost: proxy\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body))(t)
		return c
	}
	rewatch := `{"create_request":{"start_revision":1,` + bigSpan + `}}`
	for _, ask := range []func() io.Closer{
		func() io.Closer { return post("/v3/kv/range", "{"+bigSpan+"}") },
		func() io.Closer { return post("/v3/watch", rewatch) },
		func() io.Closer {
			socket := must(websocket.Dial("ws://"+r.addr+"/v3/watch", "", r.url))(t)
			must(socket.Write([]byte(rewatch)))(t)
			return socket
		},
	} {
		var conns []io.Closer
		for range count {
			conns = append(conns, ask())
		}
		r.awaitWaiting(count-1, testBudget+asJSON*size)
		if reply := fetch(t, http.DefaultClient, "POST", r.url+"/v3/kv/put", jsonPut(nil)); reply.Code != http.StatusOK {
			t.Errorf("the neighbour got %+v", reply)
		}
		for _, c := range conns {
			_ = c.Close()
		}
		r.awaitNoReplies()
	}
}

func TestASnapshotThatIsNotReadEnds(t *testing.T) {
	t.Parallel() // it waits out patience
	r := start(t)
	r.putBig(8, 1<<20)
	stream := must(pb.NewMaintenanceClient(r.narrowConn()).Snapshot(r.ctx, &pb.SnapshotRequest{}))(t)
	_, err := stream.Recv()
	began := time.Now()
	r.awaitMetric("quotaproxy_open_streams", 0)
	if took := time.Since(began); took < patience/2 {
		t.Errorf("it ended after %s", took)
	}
	for err == nil {
		_, err = stream.Recv()
	}
	wantStatus(t, "the snapshot", err, codes.Unavailable, "the snapshot was not read")
}

// slowStream is an etcd that takes longer over each reply than a client may.
type slowStream struct{ grpc.ClientStream }

func (slowStream) RecvMsg(any) error {
	time.Sleep(2 * patience)
	return nil
}

func TestASnapshotOutlastsAPauseOfEtcds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(t.Context())
		s := &snapshot{ClientStream: slowStream{}, end: end}
		for range 2 {
			if err := errors.Join(s.RecvMsg(nil), ctx.Err()); err != nil {
				t.Fatal(err)
			}
		}
		<-ctx.Done() // now it is the client that pauses
	})
}
