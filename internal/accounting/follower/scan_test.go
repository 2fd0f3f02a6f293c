package follower

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// churn rewrites and deletes the keys of fill until stop is called.
func churn(t *testing.T, client *clientv3.Client, prefix string, n int, compacting bool) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		for i := 0; i < 200_000 && !stopped.Load(); i++ {
			key := func(parity int) string { return fmt.Sprintf("%s%07d", prefix, random.IntN(n/2)*2+(i+parity)%2) }
			reply, err := client.Txn(t.Context()).Then(clientv3.OpPut(key(0), strings.Repeat("v", random.IntN(99))), clientv3.OpDelete(key(1))).Commit()
			if err == nil && compacting {
				_, err = client.Compact(t.Context(), reply.Header.Revision)
			}
			if err != nil && t.Context().Err() == nil {
				t.Error(err)
				return
			}
		}
	})
	stop = func() {
		stopped.Store(true)
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func eachVersion(t *testing.T, test func(*testing.T, *etcdtest.Etcd, *faultyConn)) {
	t.Parallel()
	for name, old := range map[string]bool{"stream": false, "pages": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etcd := etcdtest.Start(t, func(c *embed.Config) { c.MaxRequestBytes = 2 << 20 })
			test(t, etcd, &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), old: old})
		})
	}
}

func TestScanIsExactAtItsRevisionUnderWrites(t *testing.T) {
	eachVersion(t, func(t *testing.T, etcd *etcdtest.Etcd, conn *faultyConn) {
		fill(t, etcd.Client, "/k/", 3000, 10)
		defer churn(t, etcd.Client, "/k/", 3000, false)()
		var keys, total int64
		index, revision, err := Scan(t.Context(), conn, ScanOptions{Progress: func(k, n int64) { keys, total = k, n }})
		must(t, err)
		must(t, compare(t.Context(), etcd.Client, revision, index, revision))
		if keys == 0 || total < keys {
			t.Errorf("last progress: %d of %d", keys, total)
		}
	})
}

func TestScanOutlastsCompaction(t *testing.T) {
	eachVersion(t, func(t *testing.T, etcd *etcdtest.Etcd, conn *faultyConn) {
		fill(t, etcd.Client, "/k/", 3000, 3000)
		stop := churn(t, etcd.Client, "/k/", 3000, true)
		r := follow(t, Options{Conn: conn})
		r.awaitCount("rebuilds_total", string(reasonStart), 1)
		stop()
		r.awaitExact(etcd.Client)
		r.wantReplaced(1)
	})
}

func TestPinnedScan(t *testing.T) {
	eachVersion(t, func(t *testing.T, etcd *etcdtest.Etcd, conn *faultyConn) {
		if index, revision, err := Scan(t.Context(), conn, ScanOptions{}); err != nil || index.Len() != 0 || revision != 1 {
			t.Fatalf("scan of an empty etcd: revision %d, %v", revision, err)
		}
		fill(t, etcd.Client, "/k/", 1200, 10)
		pinned := put(t, etcd.Client, "/last", 1)
		fill(t, etcd.Client, "/k/", 1300, 20)
		index, revision, err := Scan(t.Context(), conn, ScanOptions{Revision: pinned})
		must(t, err)
		if revision != pinned {
			t.Errorf("revision %d, want %d", revision, pinned)
		}
		must(t, compare(t.Context(), etcd.Client, pinned, index, revision))
		compact(t, etcd.Client)
		if _, _, err := Scan(t.Context(), conn, ScanOptions{Revision: pinned}); err == nil || !strings.Contains(err.Error(), "compacted") {
			t.Errorf("scan of a compacted revision: %v", err)
		}
	})
}

func TestAWrongGuideLosesNoKey(t *testing.T) {
	eachVersion(t, func(t *testing.T, etcd *etcdtest.Etcd, conn *faultyConn) {
		fill(t, etcd.Client, "/b/", 1000, 10)
		fill(t, etcd.Client, "/d/", 3000, 10)
		revision := put(t, etcd.Client, "/z", 1)
		// Keys that etcd lacks, every second key, and a gap too large for a page.
		for _, prefixes := range [][]string{{"/a/"}, {"/b/"}, {"/a/", "/b/", "/c/", "/d/"}, {"/b/", "/e/"}} {
			guide := accounting.NewIndex()
			for _, prefix := range prefixes {
				for i := 0; i < 1000; i += 2 {
					guide.Set(fmt.Appendf(nil, "%s%07d", prefix, i), accounting.Entry{Size: 5, ModRevision: 2})
				}
			}
			index, newest, err := readKeys(t.Context(), &pager{conn: conn, guide: guide}, guide, func(int64) {})
			must(t, err)
			must(t, compare(t.Context(), etcd.Client, revision, index, newest))
		}
	})
}

func TestSmallKeysThenLargeOnesComeInBoundedPages(t *testing.T) {
	for name, large := range map[string]func(i int) (key string, size int){
		"values": func(i int) (string, int) { return fmt.Sprintf("/b/%02d", i), 1 << 20 },
		"names":  func(i int) (string, int) { return fmt.Sprintf("/b/%02d", i) + strings.Repeat("n", 1<<20), 0 },
	} {
		t.Run(name, func(t *testing.T) {
			eachVersion(t, func(t *testing.T, etcd *etcdtest.Etcd, conn *faultyConn) {
				fill(t, etcd.Client, "/a/", 700, 1)
				for i := range 36 {
					key, size := large(i)
					put(t, etcd.Client, key, size)
				}
				fill(t, etcd.Client, "/c/", 1200, 1)
				var largest int64
				conn.answered = func(r *reply) {
					var size int64
					for _, change := range r.changes {
						size += change.Size
					}
					largest = max(largest, size)
				}
				p := &pager{conn: conn, visit: func([]accounting.Change) {}}
				must(t, p.run(t.Context()))
				if p.keys != 1936 || largest > maxPageBytes {
					t.Errorf("read %d keys, and %d bytes in one reply", p.keys, largest)
				}
				if n := conn.oversized.Load(); name == "values" && n != 1 {
					t.Errorf("etcd built %d replies that were too large, want 1", n)
				}
			})
		})
	}
}

func TestAScanWhoseStreamFailsIsRepeatedInPages(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	fill(t, etcd.Client, "/k/", 300, 10)
	// As if etcd ran out of memory over each stream.
	fail := func(r *reply) error {
		if r.kind == rangeStreamResponse {
			return status.Error(codes.Unavailable, "connection reset")
		}
		return nil
	}
	follow(t, Options{Conn: &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), fail: fail}}).awaitExact(etcd.Client)
}

// frames cuts a message into pieces that end in the middle of its fields.
func frames(message []byte) (pieces mem.BufferSlice) {
	for piece := range slices.Chunk(message, 7) {
		pieces = append(pieces, mem.SliceBuffer(piece))
	}
	return pieces
}

// FuzzWatchReply takes the generated decoder as the oracle.
func FuzzWatchReply(f *testing.F) {
	seed, err := proto.Marshal(&pb.WatchResponse{Header: &pb.ResponseHeader{ClusterId: 7, Revision: 9}, Events: []*mvccpb.Event{
		{Kv: &mvccpb.KeyValue{Key: []byte("a"), Value: []byte("value"), ModRevision: 8, Lease: 3}},
		{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte("b"), ModRevision: 9}},
	}})
	must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		r := reply{kind: watchResponse}
		_ = r.decode(frames(data)) // must not panic
		var want pb.WatchResponse
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &want) != nil {
			return
		}
		canonical, err := proto.Marshal(&want)
		must(t, err)
		must(t, r.decode(frames(canonical)))
		if r.clusterID != want.Header.GetClusterId() || r.compactRevision != want.CompactRevision || len(r.changes) != len(want.Events) {
			t.Fatalf("read %+v, want %v", r.summary, &want)
		}
		for i, event := range want.Events {
			got, kv := r.changes[i], event.Kv
			if string(got.Key) != string(kv.GetKey()) || got.ModRevision != kv.GetModRevision() || got.Deleted != (event.Type == mvccpb.Event_DELETE) ||
				!got.Deleted && got.Size != int64(len(kv.GetKey())+len(kv.GetValue())) {
				t.Fatalf("event %d: read %+v, want %v", i, got, event)
			}
		}
	})
}

// BenchmarkScan sets both kinds of scan beside a plain streaming read.
func BenchmarkScan(b *testing.B) {
	etcd := etcdtest.Start(b)
	fill(b, etcd.Client, "/registry/configmaps/team/name-", 200_000, 256)
	conn := etcdtest.Conn(b, etcd.URL)
	b.Run("plain", func(b *testing.B) {
		for b.Loop() {
			stream, err := pb.NewKVClient(conn).RangeStream(b.Context(), &pb.RangeRequest{Key: zeroKey, RangeEnd: zeroKey})
			for err == nil {
				_, err = stream.Recv()
			}
			if !errors.Is(err, io.EOF) {
				b.Fatal(err)
			}
		}
	})
	for name, old := range map[string]bool{"stream": false, "pages": true} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _, err := Scan(b.Context(), &faultyConn{ClientConnInterface: conn, old: old}, ScanOptions{})
				must(b, err)
			}
		})
	}
}
