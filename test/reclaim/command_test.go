//go:build e2e

package reclaim

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// internal/cli/testdata/reclaim_keep.txtar has --keep and the estimate.
func TestCommand(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"behind a load balancer":        behindALoadBalancer,
		"with a learner over its quota": withAFullLearner,
		"with a password and a learner": withAPasswordAndALearner,
		"keeps idle watches and leases": keepsIdleWatches,
		"compacts with a member down":   compactsWithAMemberDown,
		"spares an unsafe version":      sparesAnUnsafeVersion,
	})
}

func reclaim(t *testing.T, endpoint string, args ...string) *harness.Command {
	return harness.Quotaproxy(t, append([]string{"reclaim", "--yes", "--endpoints", endpoint}, args...)...)
}

func behindALoadBalancer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	balancer := "http://" + listener.Addr().String()
	cluster := harness.StartCluster(t, small, steady, harness.WithFlags("--advertise-client-urls="+balancer))
	go balanceConnections(listener, cluster.Endpoints())
	leader := cluster.Leader()
	seed(t, leader.Client)
	leader.Overfill(t, "/hot")
	want := everyKey(t, leader)

	reclaim(t, balancer).OK()
	wantTurns(t, cluster, leader)
	wantKeys(t, cluster, want)
	for _, m := range cluster.Members {
		put(t, m.Client, "/hot", 1<<20)
	}

	// Where even one connection is spread over the members, none can be singled out.
	must(t, listener.Close())
	reclaim(t, balanceCalls(t, cluster.Endpoints())).Fails("reach several members")
	for _, m := range cluster.Members {
		if n := len(m.Defragmentations()); n != 1 {
			t.Errorf("%s was defragmented %d times", m.Name, n)
		}
	}
}

func withAFullLearner(t *testing.T) {
	etcd := harness.StartEtcd(t, small)
	learner := etcd.AddLearner(t, etcd.Client, "learner", small, harness.WithFlags(fmt.Sprint("--quota-backend-bytes=", quota/2)))
	learner.Launch()
	learner.WaitLog("ready to serve client requests")
	etcd.Overfill(t, "/hot")

	result := reclaim(t, etcd.URL).Fails("etcdctl member remove")
	if strings.Contains(result.Stdout, "takes writes again") || !noSpace(t, etcd.Client) {
		t.Errorf("the alarm was disarmed:\n%s", result.Stdout)
	}

	// Follow the advice.
	_, id, _ := strings.Cut(strings.TrimSpace(result.Stderr), "etcdctl member remove ")
	harness.Etcdctl(t, etcd.URL, "member", "remove", id).OK()
	reclaim(t, etcd.URL).OK()
	put(t, etcd.Client, "/hot", 1<<20)
}

func withAPasswordAndALearner(t *testing.T) {
	etcd := harness.StartEtcd(t, small)
	learner := etcd.AddLearner(t, etcd.Client, "learner", harness.WithFlags("--log-level=info"))
	etcd.Client = etcd.EnableAuth(t, "secret")
	for _, state := range []string{"it has not started", "2GiB  learner"} {
		etcd.Overfill(t, "/hot")
		// A learner that lags does not know a new token yet.
		const revision = "etcd_debugging_mvcc_current_revision "
		await(t, "the learner to catch up", func() bool { return !learner.Running() || learner.Metric(revision) == etcd.Metric(revision) })
		reclaim(t, etcd.URL, "--user", "reader:secret").Fails("nothing was changed: with auth on, reclaiming needs etcd's root role")
		if out := reclaim(t, etcd.URL, "--user", "root:secret").OK(); !strings.Contains(out, state) {
			t.Errorf("no %q in:\n%s", state, out)
		}
		put(t, etcd.Client, "/hot", 1<<20)
		if !learner.Running() {
			learner.Launch()
			learner.WaitLog("ready to serve client requests")
		}
	}
}

func keepsIdleWatches(t *testing.T) {
	cluster := harness.StartCluster(t, small, steady)
	paused, leader := follower(cluster), cluster.Leader()
	proxy := harness.StartProxy(t, "replicas: 1", startingAt(paused, cluster)...)
	proxy.WaitReady()
	client := etcdtest.Client(t, proxy.URL)
	wantAlive := idleWatch(t, client, "/idle")
	seed(t, client)
	lease, err := client.Grant(t.Context(), 8)
	must(t, err)
	renewals, err := client.KeepAlive(t.Context(), lease.ID)
	must(t, err)

	wantRenewals := func(n int) {
		t.Helper()
		for len(renewals) > 0 {
			<-renewals
		}
		for range n {
			if <-renewals == nil {
				t.Fatal("a lease ran out during a pause")
			}
		}
	}

	release, releaseLeader := paused.ProlongDefragment(t), leader.ProlongDefragment(t)
	command := reclaim(t, leader.URL).Start()
	await(t, "the member's turn", paused.Defragmenting)
	proxy.WaitLog(`"from":"` + paused.URL)
	put(t, client, "/during", 100)
	wantRenewals(3)
	release()

	// After so long a pause, the leader hands over before its own.
	await(t, "the leader's turn", leader.Defragmenting)
	put(t, paused.Client, "/during", 100)
	wantRenewals(2)
	releaseLeader()
	if command.Wait() != 0 {
		t.Fatal(command.Logs())
	}
	wantAlive()
}

func compactsWithAMemberDown(t *testing.T) {
	cluster := harness.StartCluster(t, small, steady)
	down, leader := follower(cluster), cluster.Leader()
	old := put(t, leader.Client, "/hot", 100)
	put(t, leader.Client, "/hot", 100)
	down.Kill()

	result := reclaim(t, leader.URL).Fails(fmt.Sprintf("member %s is not healthy", down.Name))
	if !compacted(t, leader.Client, old) || !strings.Contains(result.Stdout, "- Do not defragment") {
		t.Errorf("%+v", result)
	}
	wantNoDefragmentation(t, cluster.Members...)
}

func sparesAnUnsafeVersion(t *testing.T) {
	etcd := harness.StartEtcd(t, small, harness.WithVersion(harness.EarlyEtcd))
	etcd.Overfill(t, "/hot")
	reclaim(t, etcd.URL).Fails("runs etcd 3.6.4, which a defragmentation can corrupt")
	wantNoDefragmentation(t, etcd)
	if !compacted(t, etcd.Client, 2) || !noSpace(t, etcd.Client) {
		t.Error("it should have compacted, and left the alarm")
	}
	reclaim(t, etcd.URL, "--unsafe-defragment").OK()
	put(t, etcd.Client, "/hot", 1<<20)
}
