package integration

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/accounting/snapshot"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

const allKeys = "(total)"

// historyInSnapshot adds up the old revisions that etcd's own file holds.
func (f *fixture) historyInSnapshot() map[string]int64 {
	f.Helper()
	reply, err := f.direct.SnapshotWithVersion(f.ctx)
	f.check(err)
	defer reply.Snapshot.Close()
	content, err := io.ReadAll(reply.Snapshot)
	f.check(err)
	path := filepath.Join(f.TempDir(), "snapshot.db")
	f.check(os.WriteFile(path, content, 0o600))
	history := map[string]int64{allKeys: 0}
	_, _, err = snapshot.Read(path, func(key []byte, size int64) {
		history[allKeys] += size
		if part := strings.Split(string(key), "/"); part[1] == "t" {
			history["all"] += size
			history["tenants/"+part[2]] += size
		} else {
			history["(ungrouped)/u"] += size
		}
	}, nil)
	f.check(err)
	return history
}

func (f *fixture) historyInUsage() (history map[string]int64, complete bool) {
	f.Helper()
	client, err := api.NewClient(f.server.AdminAddr().String(), nil)
	f.check(err)
	usage, err := client.Usage(f.ctx, "", true)
	f.check(err)
	history = map[string]int64{allKeys: usage.History.Bytes}
	for _, g := range slices.Concat(usage.Groups, usage.EmptyGroups, usage.PseudoGroups) {
		if g.History() > 0 {
			history[g.Name] = g.History()
		}
	}
	return history, usage.History.Complete
}

func TestHistoryEqualsASnapshots(t *testing.T) {
	const rules = `quotas: [{name: all, prefixes: [/t/]}, {name: tenants, prefixes: ["/t/{tenant}/"]}]`
	withCheckpoint := fmt.Sprintf("data_dir: %s\n%s", t.TempDir(), rules)
	f, random := startEtcd(t).startProxy(withCheckpoint), rand.New(rand.NewPCG(1, 2))
	// churn ends with a tenant that holds only history, and returns the revision before its delete.
	churn := func(client *clientv3.Client) int64 {
		for range 150 {
			prefix := fmt.Sprintf("/%c/%d/", "ttu"[random.IntN(3)], random.IntN(4))
			key := fmt.Sprint(prefix, random.IntN(4))
			put := etcdtest.Put(key, 20+random.IntN(3000))
			f.do(client, []clientv3.Op{put, put, put, clientv3.OpDelete(key), clientv3.OpDelete(prefix, clientv3.WithPrefix()),
				txn(put, etcdtest.Put("/t/txn/k", 50))}[random.IntN(6)])
		}
		lease, err := client.Grant(f.ctx, 600)
		f.check(err)
		put, err := client.Put(f.ctx, "/t/gone/k", "v", clientv3.WithLease(lease.ID))
		f.check(err)
		_, err = client.Revoke(f.ctx, lease.ID)
		f.check(err)
		return put.Header.Revision
	}
	compact := func(revision int64) {
		_, err := f.direct.Compact(f.ctx, revision, clientv3.WithCompactPhysical())
		f.check(err)
	}
	equal := func(when string) {
		t.Helper()
		want := f.historyInSnapshot()
		etcdtest.Eventually(t, "equal history "+when, func() error {
			if got, complete := f.historyInUsage(); !maps.Equal(got, want) || !complete || want["tenants/gone"] == 0 {
				return fmt.Errorf("usage has %v (complete: %t), and the snapshot %v", got, complete, want)
			}
			return nil
		})
	}

	revision := churn(f.proxied)
	equal("at first")
	compact(revision - 40)
	equal("after a compaction")

	f.server.Stop()
	churn(f.direct)
	compact(revision - 10)
	f.startProxy(withCheckpoint)
	equal("after a restart")
	compact(churn(f.proxied) + 1)
	equal("after a compaction to the revision of a delete")

	churn(f.proxied)
	f.server.Stop()
	f.startProxy(rules)
	if got, complete := f.historyInUsage(); complete || got[allKeys] != 0 {
		t.Errorf("after a scan, history is %v (complete: %t)", got, complete)
	}
	compact(churn(f.proxied) - 20)
	equal("after a scan and a compaction")
}
