//go:build e2e

package upstream

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const promisedFailover = 15 * time.Second

// onLeader starts on the leader, the worst member to lose: the others must
// hold an election first.
func onLeader(t *testing.T) (*harness.Cluster, *harness.Member, *Cluster) {
	cluster := harness.StartCluster(t)
	leader := cluster.Leader()
	endpoints := []string{leader.URL}
	for _, m := range cluster.Members {
		if m != leader {
			endpoints = append(endpoints, m.URL)
		}
	}
	c := openPlain(t, endpoints...)
	awaitChecks(t, c, 0)
	wantMember(t, c, leader.URL)
	return cluster, leader, c
}

func TestFailover(t *testing.T) {
	for name, fault := range map[string]func(*harness.Cluster, *harness.Member){
		"killed":     func(_ *harness.Cluster, m *harness.Member) { m.Kill() },
		"frozen":     func(_ *harness.Cluster, m *harness.Member) { m.Freeze() },
		"leaderless": (*harness.Cluster).Isolate,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, leader, c := onLeader(t)
			ctx, conn := patient(t), connFor(t, c, nil)
			stream := watch(ctx, t, conn, "k")

			start := time.Now()
			fault(cluster, leader)
			_, err := stream.Recv()
			wantCode(t, err, codes.Unavailable)
			etcdtest.Eventually(t, "a write", func() error { return put(ctx, conn, "k") })
			took := time.Since(start)
			t.Logf("writes resumed after %v", took.Round(100*time.Millisecond))
			if took > promisedFailover || c.Endpoint() == leader.URL {
				t.Errorf("on %s after %v", c.Endpoint(), took)
			}
		})
	}
}

func TestLostQuorumAndElectionCutNoStream(t *testing.T) {
	t.Parallel()
	cluster, leader, c := onLeader(t)
	ctx := patient(t)
	stream := watch(ctx, t, c.Own(), "k")
	others := func(do func(*harness.Process)) {
		for _, m := range cluster.Members {
			if m != leader {
				do(m.Process)
			}
		}
	}
	others((*harness.Process).Freeze)
	awaitChecks(t, c, 1)
	others((*harness.Process).Thaw)
	awaitChecks(t, c, 2)

	wantMember(t, c, leader.URL)
	etcdtest.Eventually(t, "a write", func() error { return put(ctx, c.Own(), "k") })
	wantEvent(t, stream)
}

func TestProbeNeedsNoToken(t *testing.T) {
	t.Parallel()
	cluster, leader, c := onLeader(t)
	for _, args := range [][]string{{"user", "add", "root:secret"}, {"user", "grant-role", "root", "root"}, {"auth", "enable"}} {
		harness.Etcdctl(t, leader.URL, args...).OK()
	}
	conn, err := c.own.dial(c.members[0], streamWindow, 0)
	must(t, err)
	defer conn.Close()
	must(t, probe(patient(t), conn, etcdtest.Patience))

	// The refusal that passes for health must not come from a member on its own.
	cluster.Isolate(leader)
	if probe(patient(t), conn, checkTimeout) == nil {
		t.Error("an isolated member passed the probe")
	}
}
