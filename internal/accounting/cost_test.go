package accounting

import (
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestCostsAgainstEtcd(t *testing.T) {
	etcd := etcdtest.Start(t)
	do := func(ops ...clientv3.Op) {
		t.Helper()
		if _, err := etcd.Client.Txn(t.Context()).Then(ops...).Commit(); err != nil {
			t.Fatal(err)
		}
	}
	// Defragmenting commits what etcd has, and leaves no free page to blur the size.
	// It packs leaves as appending does.
	size := func() int64 {
		t.Helper()
		if _, err := etcd.Client.Defragment(t.Context(), etcd.URL); err != nil {
			t.Fatal(err)
		}
		status, err := etcd.Client.Status(t.Context(), etcd.URL)
		if err != nil {
			t.Fatal(err)
		}
		return status.DbSizeInUse
	}
	const keyLength = 12
	keys := 0
	for _, sizes := range [][]int64{{12}, {50}, {256}, {420}, {1000}, {1850}, {2100}, {4100}, {30_000}, {12, 12, 3600, 12}, {12, 12, 4100, 12}, {12, 12, 8200, 12}} {
		before := size()
		var footprint, cost int64
		for footprint < 1<<20 {
			ops := make([]clientv3.Op, 32)
			for i := range ops {
				size := sizes[i%len(sizes)]
				ops[i] = etcdtest.Put(fmt.Sprintf("/%0*d", keyLength-1, keys), int(size))
				keys, footprint, cost = keys+1, footprint+Footprint(size), cost+Cost(size)
			}
			do(ops...)
		}
		grown := size() - before
		t.Logf("sizes %v: grew by %d; footprint %d, cost %d", sizes, grown, footprint, cost)
		if grown > cost || len(sizes) == 1 && (grown < footprint*80/100 || grown > footprint*110/100) {
			t.Errorf("sizes %v grew the file by %d; footprint %d, cost %d", sizes, grown, footprint, cost)
		}
	}

	before := size()
	do(clientv3.OpDelete("/", clientv3.WithPrefix()))
	if grown, cost := size()-before, int64(keys)*TombstoneCost(keyLength); grown > cost || grown < cost/2 {
		t.Errorf("%d tombstones grew the file by %d; cost %d", keys, grown, cost)
	}

	before = size()
	const leases = 2000
	for range leases {
		if _, err := etcd.Client.Grant(t.Context(), 1000); err != nil {
			t.Fatal(err)
		}
	}
	if grown := size() - before; grown > leases*LeaseCost {
		t.Errorf("%d leases grew the file by %d", leases, grown)
	}
}
