//go:build e2e

package reclaim

import (
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// Where pages come free late, these tests wait on the proxy's log. Asking etcd for its
// alarms would make it commit, and so count them, which nobody does for an unattended proxy.

// killDuringACompaction kills the proxy that asked for it, and a member that is at it.
func killDuringACompaction(t *testing.T) {
	f := startFull(t, nil, "--compaction-batch-limit=10", "--compaction-sleep-interval=100ms")
	victim := follower(f.Cluster)
	f.proxies[0].RewriteConfig(automatic(time.Second))
	victim.WaitLog("compact tree index")
	victim.Kill()
	f.proxies[0].Kill()

	// The other proxy sees the compaction through while that member is away.
	f.proxies[1].RewriteConfig(automatic(time.Second))
	f.proxies[1].WaitLog(`"reason":"member_unhealthy"`)
	victim.Restart()
	f.proxies[1].WaitLog("Defragmented " + victim.Name)
	f.awaitRecovery(t)
	wantTurns(t, f.Cluster, nil)
}

// outlastsABackup has a download pin the pages that the compaction frees.
func outlastsABackup(t *testing.T) {
	etcd := startDense(t, func(int) string { return "/hot" })
	release := etcd.ProlongDefragment(t)
	proxy := startProxy(t, automatic(time.Second), etcd.URL)
	proxy.WaitLog("Compacted to revision")
	awaitLooks(t, etcd)
	release()
	proxy.WaitLog("Disarmed")
	put(t, etcd.Client, "/hot", 1<<20)
}

// compactionOverfills drops values that share their pages with others, which etcd must copy.
func compactionOverfills(t *testing.T) {
	etcd := harness.StartEtcd(t, small)
	for i := range 54 {
		put(t, etcd.Client, fmt.Sprint("/kept/", i), 100_000)
		put(t, etcd.Client, fmt.Sprint("/gone/", i), 100_000)
	}
	_, err := etcd.Client.Delete(t.Context(), "/gone/", clientv3.WithPrefix())
	must(t, err)
	keys := everyKey(t, etcd)

	proxy := startProxy(t, automatic(time.Second), etcd.URL)
	proxy.WaitLog("Defragmented") // the file began at two thirds of the quota
	awaitReason(t, proxy, "has_room", "etcd has room", false)
	wantKeys(t, &harness.Cluster{Members: []*harness.Member{etcd}}, keys)
	put(t, etcd.Client, "/hot", 1<<20)
}

// packsHalfEmptyPages follows the advice to delete keys, in a way that frees no page.
// As in a large file, neither the tombstones nor what one batch of the compaction
// copies leave enough free pages to make a defragmentation pay.
func packsHalfEmptyPages(t *testing.T) {
	etcd := harness.StartEtcd(t, small, harness.WithFlags(fmt.Sprint("--quota-backend-bytes=", quota/8), "--compaction-batch-limit=20", "--compaction-sleep-interval=1ms"))
	for i := range 1000 {
		var puts []clientv3.Op
		for j := range 16 {
			puts = append(puts, etcdtest.Put(fmt.Sprintf("/%d/%d/%d", j%2, i, j), 700))
		}
		if _, err := etcd.Client.Txn(t.Context()).Then(puts...).Commit(); err != nil {
			break
		}
	}
	proxy := startProxy(t, automatic(time.Second), etcd.URL)
	awaitReason(t, proxy, "live_data", "delete keys", true)
	_, err := etcd.Client.Delete(t.Context(), "/0/", clientv3.WithPrefix())
	must(t, err)
	proxy.WaitLog("Disarmed")
	put(t, etcd.Client, "/hot", 100<<10)
}

// keepsYoungHistoryAfterARestore has etcd pass its former revision before the proxy looks again.
func keepsYoungHistoryAfterARestore(t *testing.T) {
	const keep = 5 * time.Second
	etcd := harness.StartEtcd(t, small)
	seed(t, etcd.Client)
	proxy := startProxy(t, automatic(keep), etcd.URL)
	proxy.WaitLog(`"reason":"has_room"`)
	proxy.Freeze()
	time.Sleep(keep) // for the revisions that it has seen to grow old

	etcd.DataDir += "+"
	etcd.Restart()
	restored := time.Now()
	for range 60 {
		put(t, etcd.Client, "/hot", 200_000)
	}
	proxy.Thaw()
	await(t, "a compaction", func() bool { return compacted(t, etcd.Client, 1) })
	if age := time.Since(restored); age < keep {
		t.Errorf("it compacted history that was %s old", age)
	}
}
