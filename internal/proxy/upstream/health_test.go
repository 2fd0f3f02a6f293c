package upstream

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// awaitChecks returns once n whole health checks have begun and ended.
func awaitChecks(t *testing.T, c *Cluster, n int) {
	t.Helper()
	for range n + 1 {
		c.health.mu.Lock()
		checked := c.health.checked
		c.health.mu.Unlock()
		select {
		case <-checked:
		case <-patient(t).Done():
			t.Fatal("the health check did not end")
		}
	}
}

func wantMember(t *testing.T, c *Cluster, url string) {
	t.Helper()
	if c.Endpoint() != url {
		t.Fatalf("the current member is %s, want %s", c.Endpoint(), url)
	}
}

// twoWays gives one etcd two endpoints, which fail apart.
func twoWays(t *testing.T) (etcd *etcdtest.Etcd, first, second *etcdtest.Link, c *Cluster) {
	etcd = etcdtest.Start(t)
	first, second = etcdtest.NewLink(t, etcd.URL), etcdtest.NewLink(t, etcd.URL)
	c = openPlain(t, first.URL, second.URL)
	awaitChecks(t, c, 0)
	return etcd, first, second, c
}

func TestLeavesAHungMemberAndResendsNothing(t *testing.T) {
	t.Parallel()
	etcd, first, second, c := twoWays(t)
	ctx, conn := patient(t), connFor(t, c, nil)
	must(t, put(ctx, conn, "k"))
	streams := []pb.Watch_WatchClient{watch(ctx, t, conn, "k"), watch(ctx, t, c.Own(), "k")}

	first.Freeze()
	err := put(ctx, conn, "in flight")
	wantEtcdError(t, err, errCut)
	if NeverSent(err) {
		t.Error("a write that left counts as never sent")
	}
	for _, stream := range streams {
		_, err := stream.Recv()
		wantCode(t, err, codes.Unavailable)
	}
	must(t, put(ctx, conn, "k"))
	if reply, err := etcd.Client.Get(ctx, "in flight"); err != nil || reply.Count != 0 {
		t.Errorf("the write was sent again: %v, %v", reply, err)
	}

	first.Resume()
	awaitChecks(t, c, 1)
	wantMember(t, c, second.URL)
}

func TestLeavesADeadMemberAndCanReturn(t *testing.T) {
	t.Parallel()
	_, first, second, c := twoWays(t)
	ctx := patient(t)
	for _, step := range [][2]*etcdtest.Link{{first, second}, {second, first}} {
		dies, lives := step[0], step[1]
		lives.Resume()
		dies.Cut()
		etcdtest.Eventually(t, "the move", func() error { return put(ctx, c.Own(), "k") })
		wantMember(t, c, lives.URL)
	}

	first.Cut()
	etcdtest.Eventually(t, "calls to fail without leaving", func() error {
		if err := put(ctx, c.Own(), "k"); !NeverSent(err) {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})
}

func TestKeepsStreamsWhileEveryMemberIsUnwell(t *testing.T) {
	t.Parallel()
	_, first, second, c := twoWays(t)
	ctx := patient(t)
	stream := watch(ctx, t, c.Own(), "k")
	second.Cut()
	first.Freeze()
	awaitChecks(t, c, 1)
	first.Resume()
	second.Resume()

	must(t, put(ctx, c.Own(), "k"))
	wantEvent(t, stream)
	wantMember(t, c, first.URL)
}

func TestAnAlarmIsNotIllness(t *testing.T) {
	t.Parallel()
	_, _, _, c := twoWays(t)
	ctx, conn := patient(t), c.Own()
	must(t, put(ctx, conn, "k"))
	stream := watch(ctx, t, conn, "k")
	_, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: 1})
	must(t, err)
	wantEtcdError(t, put(ctx, conn, "k"), rpctypes.ErrGRPCNoSpace)

	probed, err := c.own.dial(c.members[0], streamWindow, 0)
	must(t, err)
	defer probed.Close()
	must(t, probe(ctx, probed, etcdtest.Patience))
	awaitChecks(t, c, 1)
	_, err = pb.NewKVClient(conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("k")})
	must(t, err)
	wantEvent(t, stream)
}

const lag = 1200 * time.Millisecond

func TestLeavesALaggingMember(t *testing.T) {
	t.Parallel()
	_, first, second, c := twoWays(t)
	ctx := patient(t)
	streams := []pb.Watch_WatchClient{watch(ctx, t, connFor(t, c, nil), "k"), watch(ctx, t, c.Own(), "k")}
	first.Delay(lag)
	for _, stream := range streams {
		_, err := stream.Recv()
		wantCode(t, err, codes.Unavailable)
	}
	wantMember(t, c, second.URL)
	if !c.Moving() {
		t.Error("the move has just been made, and is not reported")
	}

	// The same lag does not drive traffic back to a member that it has just left.
	first.Resume()
	second.Delay(lag)
	awaitChecks(t, c, 1)
	wantMember(t, c, second.URL)
	second.Freeze()
	etcdtest.Eventually(t, "the move back", func() error {
		if c.Endpoint() != first.URL {
			return fmt.Errorf("still on %s", c.Endpoint())
		}
		return nil
	})
}

func TestStaysWhileEveryMemberIsSlow(t *testing.T) {
	t.Parallel()
	_, first, second, c := twoWays(t)
	ctx := patient(t)
	stream := watch(ctx, t, c.Own(), "k")
	second.Delay(lag / 3)
	first.Delay(lag)
	awaitChecks(t, c, 2)
	must(t, put(ctx, c.Own(), "k"))
	wantEvent(t, stream)
	wantMember(t, c, first.URL)
}

func TestMaintenanceStaysWithItsMember(t *testing.T) {
	t.Parallel()
	_, first, second, c := twoWays(t)
	ctx, conn := patient(t), connFor(t, c, nil)
	must(t, put(ctx, conn, "k"))
	snapshot, err := pb.NewMaintenanceClient(conn).Snapshot(ctx, &pb.SnapshotRequest{})
	must(t, err)
	first.Freeze()
	defragmented := make(chan error, 1)
	go func() {
		_, err := pb.NewMaintenanceClient(conn).Defragment(ctx, &pb.DefragmentRequest{})
		defragmented <- err
	}()
	wantEtcdError(t, put(ctx, conn, "k"), errCut) // so the link has been closed
	wantMember(t, c, second.URL)
	first.Resume()
	for err == nil {
		_, err = snapshot.Recv()
	}
	if !errors.Is(err, io.EOF) {
		t.Errorf("the snapshot ended with %v", err)
	}
	must(t, <-defragmented)
}
