package follower

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestFollowsEveryKindOfWrite(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	fill(t, etcd.Client, "/before/", 300, 20)
	put(t, etcd.Client, "\x00", 1)
	put(t, etcd.Client, "\xff\xff", 0)
	r := follow(t, Options{Conn: etcdtest.Conn(t, etcd.URL)})
	r.awaitExact(etcd.Client)

	lease, err := etcd.Client.Grant(t.Context(), 600)
	must(t, err)
	fill(t, etcd.Client, "/leased/", 50, 9, clientv3.WithLease(lease.ID))
	put(t, etcd.Client, "/before/0000001", 1<<20)
	_, err = etcd.Client.Delete(t.Context(), "/before/00002", clientv3.WithPrefix())
	must(t, err)
	r.awaitExact(etcd.Client)
	_, err = etcd.Client.Revoke(t.Context(), lease.ID)
	must(t, err)
	last := put(t, etcd.Client, keyspace.ReservedPrefix+"rule", 5)
	r.awaitExact(etcd.Client)
	r.wantReplaced(1)
	etcdtest.Eventually(t, "word of the rules, at start and after their change", func() error {
		if n := r.rulesChanges.Load(); n != 2 {
			return fmt.Errorf("told %d times", n)
		}
		return nil
	})

	if head, err := r.Head(t.Context()); err != nil || head != last {
		t.Errorf("Head = %d, %v; want %d", head, err, last)
	}
	walked := func(start string, end []byte, most int) (used accounting.Usage) {
		must(t, r.Walk(t.Context(), []byte(start), end, func(_ []byte, entry accounting.Entry) bool {
			used = used.Add(entry.Usage())
			return used.Keys < int64(most)
		}))
		return used
	}
	index, _ := r.sink.Snapshot()
	for want, got := range map[accounting.Usage]accounting.Usage{
		{Bytes: 15 + 1<<20, Keys: 1}: walked("/before/0000001", nil, 1),
		{}:                           walked("/absent", []byte("/absent\x00"), 1).Add(walked("", zeroKey, 1)),
		usageOf(index):               walked("", nil, index.Len()+1),
	} {
		if got != want {
			t.Errorf("Walk visited %+v, want %+v", got, want)
		}
	}
	if r.ClusterID() != lease.ClusterId {
		t.Errorf("ClusterID = %x, want %x", r.ClusterID(), lease.ClusterId)
	}
}

func TestCatchUpKeepsRevisionsWholeAndBatchesSmall(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	conn := etcdtest.Conn(t, etcd.URL)
	r := follow(t, Options{Conn: conn})
	r.awaitExact(etcd.Client)
	r.stop()
	fill(t, etcd.Client, "/k/", 1500, 10)
	_, err := etcd.Client.Delete(t.Context(), "/k/", clientv3.WithPrefix())
	must(t, err)
	put(t, etcd.Client, "/last", 1)

	r = follow(t, Options{Conn: conn, Sink: r.sink, ClusterID: r.ClusterID()})
	r.awaitExact(etcd.Client)
	r.wantReplaced(1)
	r.stop()
	large := slices.DeleteFunc(r.sink.batches, func(n int) bool { return n < batchChanges+100 })
	if len(large) != 1 || large[0] < 1500 {
		t.Errorf("large batches: %v, want only the one with the delete of 1500 keys", large)
	}
}

func TestAWideDeleteIsNotCutIntoFragments(t *testing.T) {
	t.Parallel()
	// etcd would cut a watch's replies at this size.
	etcd := etcdtest.Start(t, func(c *embed.Config) { c.MaxRequestBytes = 4 << 10 })
	var replies atomic.Int64
	count := func(r *reply) {
		if len(r.changes) > 0 && r.changes[0].Deleted {
			replies.Add(1)
		}
	}
	lease, err := etcd.Client.Grant(t.Context(), 600)
	must(t, err)
	fill(t, etcd.Client, "/k/", 2000, 1)
	fill(t, etcd.Client, "/l/", 2000, 1, clientv3.WithLease(lease.ID))
	r := follow(t, Options{Conn: &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), answered: count}})
	r.awaitExact(etcd.Client)
	_, err = etcd.Client.Delete(t.Context(), "/k/", clientv3.WithPrefix())
	must(t, err)
	_, err = etcd.Client.Revoke(t.Context(), lease.ID)
	must(t, err)
	r.awaitExact(etcd.Client)
	r.wantReplaced(1)
	if n := replies.Load(); n != 2 {
		t.Errorf("a delete and a revoke came in %d replies", n)
	}
}

func TestResumesAfterLinkFaults(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*etcdtest.Link){"cut": (*etcdtest.Link).Cut, "frozen": (*etcdtest.Link).Freeze} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etcd := etcdtest.Start(t)
			fill(t, etcd.Client, "/k/", 100, 10)
			link := etcdtest.NewLink(t, etcd.URL)
			r := follow(t, Options{Conn: etcdtest.Conn(t, link.URL)})
			r.awaitExact(etcd.Client)
			fault(link)
			put(t, etcd.Client, "/unseen", 7)
			r.awaitInterrupted("")
			link.Resume()
			r.awaitExact(etcd.Client)
			r.awaitCount("audits_total", auditClean, 1)
			r.wantReplaced(1)
		})
	}
}

func TestRebuildsAfterCompaction(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	fill(t, etcd.Client, "/k/", 300, 10)
	link := etcdtest.NewLink(t, etcd.URL)
	r := follow(t, Options{Conn: etcdtest.Conn(t, link.URL)})
	r.awaitExact(etcd.Client)
	link.Cut()
	for _, prefix := range []string{"/k/000000", "/k/000015", "/k/000029"} {
		_, err := etcd.Client.Delete(t.Context(), prefix, clientv3.WithPrefix())
		must(t, err)
	}
	put(t, etcd.Client, "/k/0000100", 99)
	compact(t, etcd.Client)
	link.Resume()
	r.awaitExact(etcd.Client)
	r.awaitCount("rebuilds_total", string(reasonCompacted), 1)
}

func TestRebuildsAfterLostEvents(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	lose := func(r *reply) bool {
		return r.kind == watchResponse && len(r.changes) > 0 && string(r.changes[0].Key) == "/lost"
	}
	r := follow(t, Options{Conn: &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), drop: lose}})
	r.awaitExact(etcd.Client)
	put(t, etcd.Client, "/lost", 1)
	put(t, etcd.Client, "/next", 1)
	r.awaitExact(etcd.Client)
	r.awaitCount("rebuilds_total", string(reasonGap), 1)
}

func TestReopensAWatchThatGoesQuiet(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	var lost atomic.Bool
	loseOnce := func(r *reply) bool { return len(r.changes) > 0 && !lost.Swap(true) }
	r := follow(t, Options{Conn: &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), drop: loseOnce}})
	r.awaitExact(etcd.Client)
	put(t, etcd.Client, "/lost", 1)
	r.awaitExact(etcd.Client)
	r.wantReplaced(1)
	if !errors.Is(r.sink.cause, errStalled) {
		t.Errorf("interrupted by %v, want a stall", r.sink.cause)
	}
}

func TestWaitsQuietlyForEtcd(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	etcd.Stop()
	var calls atomic.Int64
	count := func(ctx context.Context, _ bool) context.Context { calls.Add(1); return ctx }
	r := follow(t, Options{Conn: &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), context: count}})
	etcdtest.Eventually(t, "several attempts", func() error {
		if calls.Load() < 5 {
			return errors.New("too few")
		}
		return nil
	})
	if n := r.logs.FilterMessageSnippet("waiting for etcd").Len(); n != 1 {
		t.Errorf("said %d times that it waits, want once", n)
	}
	if _, err := r.Head(t.Context()); status.Code(err) != codes.Unavailable {
		t.Errorf("Head = %v, want Unavailable rather than a wait", err)
	}
	etcd.Restart()
	r.awaitExact(etcd.Client)
}

func TestAuditRepairsDriftUnderWrites(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	fill(t, etcd.Client, "/k/", 2000, 10)
	r := follow(t, Options{Conn: etcdtest.Conn(t, etcd.URL), AuditInterval: 20 * time.Millisecond})
	stop := churn(t, etcd.Client, "/k/", 2000, false)
	r.awaitCount("audits_total", auditClean, 3)
	r.wantReplaced(1)
	r.sink.with(func() { r.sink.index.Set([]byte("/phantom"), accounting.Entry{Size: 99, ModRevision: 2}) })
	r.awaitCount("audits_total", auditRepaired, 1)
	stop()
	r.awaitExact(etcd.Client)
	r.wantReplaced(2)
	if found := r.logs.FilterMessageSnippet("audit found").All(); len(found) != 1 || found[0].ContextMap()["first_key"] != "/phantom" {
		t.Errorf("log of the audit: %v", found)
	}
}

func TestMissingPermissionNamesItsRemedy(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	ctx, admin := t.Context(), etcd.Client
	check := func(_ any, err error) { t.Helper(); must(t, err) }
	check(admin.UserAdd(ctx, "root", "secret"))
	check(admin.UserGrantRole(ctx, "root", "root"))
	check(admin.UserAdd(ctx, "counter", "secret"))
	check(admin.RoleAdd(ctx, "quotaproxy"))
	check(admin.UserGrantRole(ctx, "counter", "quotaproxy"))
	// This is enough to read the head, so that it is the watch that is refused.
	check(admin.RoleGrantPermission(ctx, "quotaproxy", "\x00", "/m", clientv3.PermissionType(clientv3.PermRead)))
	check(admin.AuthEnable(ctx))
	root, err := clientv3.New(clientv3.Config{Endpoints: []string{etcd.URL}, Username: "root", Password: "secret", Logger: admin.GetLogger()})
	must(t, err)
	defer root.Close()

	// As with the proxy's own connection, only a unary call renews the token.
	var token atomic.Value
	token.Store("")
	logIn := func(ctx context.Context, unary bool) context.Context {
		if unary {
			if reply, err := admin.Authenticate(ctx, "counter", "secret"); err == nil {
				token.Store(reply.Token)
			}
		}
		return metadata.AppendToOutgoingContext(ctx, "token", token.Load().(string))
	}
	r := follow(t, Options{Conn: &faultyConn{ClientConnInterface: etcdtest.Conn(t, etcd.URL), context: logIn}, User: "counter"})
	r.awaitInterrupted("etcd canceled the watch")
	r.awaitInterrupted("etcdctl role grant-permission quotaproxy read '' --from-key; etcdctl user grant-role counter quotaproxy")

	check(root.RoleGrantPermission(ctx, "quotaproxy", "\x00", "\x00", clientv3.PermissionType(clientv3.PermRead)))
	put(t, root, "/z", 3)
	r.awaitExact(root)

	_, _, err = Scan(ctx, etcdtest.Conn(t, etcd.URL), ScanOptions{})
	if err == nil || !strings.Contains(err.Error(), "authentication on") {
		t.Errorf("Scan with no credentials = %v", err)
	}
}
