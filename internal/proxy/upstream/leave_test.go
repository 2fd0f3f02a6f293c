//go:build e2e

package upstream

import (
	"errors"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestAMemberThatResumesKeepsItsWatches(t *testing.T) {
	t.Parallel()
	cluster, stalled, c := onLeader(t)
	m := c.members[0]
	if !c.resumes(m, time.Now().Add(etcdtest.Patience)) {
		t.Error("a member that is well does not resume")
	}
	cluster.Isolate(stalled)
	if c.resumes(m, time.Now().Add(time.Second)) {
		t.Error("an isolated member resumes")
	}
}

// test/reclaim has the moves that a real defragmentation causes.
func TestWhatStaysOnAMemberThatWasLeft(t *testing.T) {
	t.Parallel()
	cluster, left, c := onLeader(t)
	ctx, conn := patient(t), connFor(t, c, nil)
	stream := watch(ctx, t, conn, "k")
	keepalive, err := pb.NewLeaseClient(conn).LeaseKeepAlive(ctx)
	must(t, err)

	c.Leave(left.URL)
	_, err = keepalive.Recv()
	wantCode(t, err, codes.Unavailable)
	if c.Endpoint() == left.URL {
		t.Fatal("traffic has not moved")
	}
	must(t, put(ctx, conn, "k"))
	wantEvent(t, stream)

	// Once its excuse is over, the member keeps the watch while it is well, and no longer.
	c.health.mu.Lock()
	s := c.health.stays[c.members[0]]
	s.excused = time.Time{}
	c.health.mu.Unlock()
	if c.health.sweep(c.members[0], s, false) {
		t.Fatal("a link with a watch was closed")
	}
	cluster.Isolate(left)
	_, err = stream.Recv()
	wantCode(t, err, codes.Unavailable)
	etcdtest.Eventually(t, "the member to be forgotten", func() error {
		c.health.mu.Lock()
		defer c.health.mu.Unlock()
		if len(c.health.stays) > 0 {
			return errors.New("it is still probed")
		}
		return nil
	})
}
