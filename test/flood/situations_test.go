//go:build e2e

package flood

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// In each of these, somebody fills etcd, and it must not be another who is held back.

func rewrite(key string, size int) func(int) clientv3.Op {
	return func(int) clientv3.Op { return etcdtest.Put(key, size) }
}

func TestALargeQuietTenantGrowsBesideTwoRewriters(t *testing.T) {
	t.Parallel()
	r := start(t, 128*mib, 1, "hard")
	for n := range 15 {
		r.do(r.etcd.Client, etcdtest.Put(fmt.Sprint("/t/large/", n), mib))
	}
	r.fill(70, func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprintf("/t/loud%d/key", n%2), 400_000) })
	for n := range 2 {
		r.mustSay(r.refusal(1, rewrite(fmt.Sprintf("/t/loud%d/key", n), 200_000)), "of history")
	}
	for n := range 48 {
		r.do(r.quiet, etcdtest.Put(fmt.Sprint("/t/large/more/", n), 100*kib))
	}
}

func TestAPileOfOneResourceLeavesPodsAlone(t *testing.T) {
	t.Parallel()
	r := start(t, 64*mib, 1, "hard")
	report := func(n int) clientv3.Op {
		return etcdtest.Put(fmt.Sprintf("/registry/example.com/reports/ns%d/%d", n%100, n), 10_000)
	}
	r.fill(70, batch(report))
	r.mustSay(r.refusal(16, func(n int) clientv3.Op { return report(1_000_000 + n) }), "the objects under /registry/example.com/reports/ in 100 groups")
	for round := range 2 {
		for n := range 100 {
			r.do(r.quiet, etcdtest.Put(fmt.Sprintf("/registry/pods/ns%d/p%d", n, round), 3000))
		}
		r.compact()
	}
	r.mustSay(r.refusal(16, func(n int) clientv3.Op { return report(2_000_000 + n) }), "/registry/example.com/reports/")
}

func TestNewcomersPassBesideAPileOfCertificateRequests(t *testing.T) {
	t.Parallel()
	r := start(t, 64*mib, 1, "hard")
	r.fill(70, live("/registry/certificatesigningrequests/old"))
	r.mustSay(r.refusal(4, live("/registry/certificatesigningrequests/")), "for (ungrouped)/certificatesigningrequests: ")
	for _, key := range []string{"namespaces/new", "serviceaccounts/new/default", "events/new/first", "events/default/first", "storageclasses/first"} {
		r.do(r.quiet, etcdtest.Put("/registry/"+key, 600))
	}
}

func TestASteadyEtcdHoldsNobodyBack(t *testing.T) {
	t.Parallel()
	for _, percent := range []int64{77, 91} {
		t.Run(fmt.Sprint(percent, "%"), func(t *testing.T) {
			t.Parallel()
			r := startEtcd(t, 64*mib)
			if percent < 90 { // at 91%, the brake is turned on
				r.serve(1, fmt.Sprintf(manyRules, 0))
			}
			if r.fill(percent, live("/t/big/")); r.servers == nil {
				r.serve(1, fmt.Sprintf(manyRules, 0))
			}
			for n := range 100 {
				r.do(r.loud[0], etcdtest.Put("/t/big/state", 5000+n%2*5))
			}
			for n := range 10 {
				r.do(r.quiet, etcdtest.Put(fmt.Sprintf("/t/new%d/key", n), 10_000))
				r.lock(fmt.Sprintf("/t/new%d/lock", 10+n))
			}
			if !r.servers[0].Enforcer().Brake().Tight || r.heldBack() > 0 {
				t.Fatalf("%d writes were held back; %s", r.heldBack(), r.file())
			}
		})
	}
}

func (r *rig) lock(key string) {
	r.Helper()
	lease, err := r.quiet.Grant(r.patient(), 600)
	r.check(err)
	r.do(r.quiet, etcdtest.Put(key, 100, clientv3.WithLease(lease.ID)))
}

func eachConfig(t *testing.T, test func(*rig)) {
	t.Parallel()
	for name, text := range map[string]string{"one rule": oneRule, "many rules": manyRules} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startEtcd(t, 64*mib).serve(1, fmt.Sprintf(text, 0))
			test(r)
			r.checkNoAlarm()
		})
	}
}

func TestAFloodInHundredsOfGroupsIsRefusedBeforeALighterTenant(t *testing.T) {
	eachConfig(t, func(r *rig) {
		spread := func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprintf("/t/g%d/key", n%500), 10_000) }
		r.fill(72, batch(spread))
		for range 3 {
			r.do(r.quiet, etcdtest.Put("/t/quiet/state", 5000))
		}
		r.refusal(16, spread)
		for range 3 {
			r.do(r.quiet, etcdtest.Put("/t/quiet/state", 5000))
		}
	})
}

func TestInventedNamesLeaveRoomToExistingGroups(t *testing.T) {
	eachConfig(t, func(r *rig) {
		r.fill(76, live("/t/big/"))
		for name, wrote := 0, true; wrote; name++ {
			before := r.revision()
			r.refusal(1, func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprintf("/t/new%d/%d", name, n), 50_000) })
			wrote = r.revision() > before
		}
		for n := range 10 {
			r.do(r.quiet, etcdtest.Put(fmt.Sprint("/t/quiet/more/", n), 20_000))
		}
	})
}

func (r *rig) revision() int64 {
	status, err := r.etcd.Client.Status(r.patient(), r.etcd.URL)
	r.check(err)
	return status.Header.Revision
}

func TestAnApplicationOutsideAllRulesHoldsBackOnlyItself(t *testing.T) {
	t.Parallel()
	r := start(t, 64*mib, 1, "hard")
	r.do(r.quiet, etcdtest.Put("/calico/ipam/block", 10_000))
	r.fill(70, rewrite("/app/state", 400_000))
	r.mustSay(r.refusal(1, rewrite("/app/state", 200_000)), "for (ungrouped)/app: ")
	r.do(r.quiet, etcdtest.Put("/calico/ipam/block", 10_000))
}

func TestATxnThatFreesMoreThanItPutsIsPaced(t *testing.T) {
	t.Parallel()
	r := start(t, 64*mib, 1, "hard")
	r.do(r.loud[0], etcdtest.Put("/t/loud/old", 500_000))
	r.fill(77, rewrite("/t/loud/key", 400_000))
	r.refusal(1, rewrite("/t/loud/note", 22))
	r.do(r.loud[0], clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpDelete("/t/loud/old"), etcdtest.Put("/t/loud/note", 22)}, nil))
	if g, _, _ := r.servers[0].Enforcer().Group("tenants/loud"); g.Paced != 1 {
		t.Fatalf("%d writes were paced", g.Paced)
	}
}

func TestAFloodOfSystemLeasesIsPacedAndOthersAreOnTime(t *testing.T) {
	t.Parallel()
	for _, leases := range []int{50, 20_000} {
		t.Run(fmt.Sprint(leases), func(t *testing.T) {
			t.Parallel()
			r := start(t, 64*mib, 1, "hard")
			renew := func(n int) clientv3.Op {
				return etcdtest.Put(fmt.Sprint("/hosted/loud/leases/kube-system/", n%leases), 1000)
			}
			r.fill(70, batchOf(50, renew))
			r.flood(flood{write: doing(renew)}, 50)
			r.outlastFlood()
			_, before := r.percent()
			for n := range 100 {
				// A leader gives up its lease after 10 s without a renewal.
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				_, err := r.quiet.Do(ctx, etcdtest.Put(fmt.Sprintf("/hosted/quiet%d/leases/kube-system/scheduler", n%5), 500))
				cancel()
				r.check(err)
			}
			r.do(r.quiet, etcdtest.Put("compact_rev_key", 20))
			r.outlastFlood()
			loud, _, _ := r.servers[0].Enforcer().Group("hosted/loud/kube-system")
			if _, after := r.percent(); loud.Paced == 0 || loud.Rejected > 0 || after > before+2 {
				t.Fatalf("%d paced, %d refused, and from %d%% %s", loud.Paced, loud.Rejected, before, r.file())
			}
			r.checkNoAlarm()
		})
	}
}

func TestTheBrakeLetsGoAfterAStalledSnapshot(t *testing.T) {
	t.Parallel()
	r := start(t, 64*mib, 1, "hard")
	churn := rewrite("/t/loud/key", 50_000)
	r.fill(74, batchOf(10, func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprint("/t/loud/", n%10), 10_000) }))
	snapshot, err := r.etcd.Client.SnapshotWithVersion(r.patient())
	r.check(err)
	r.refusal(1, churn)
	// The compaction makes the tenant light again, but the download keeps its pages.
	r.compact()
	etcdtest.Eventually(t, "the refusal to name the download", func() error {
		if text := r.refusal(1, churn); !strings.Contains(text, "snapshot download") {
			return errors.New(text)
		}
		return nil
	})
	_, err = io.Copy(io.Discard, snapshot.Snapshot)
	r.check(err)
	r.check(snapshot.Snapshot.Close())
	etcdtest.Eventually(t, "the brake to let go", func() error {
		_, _ = r.loud[0].Do(r.patient(), etcdtest.Put("/t/loud/small", 100))
		_, err := r.loud[0].Do(r.patient(), churn(0))
		return err
	})
	r.checkNoAlarm()
}

func TestAQuietClientsLeaseIsPromptInAnEtcdFullOfSmallKeys(t *testing.T) {
	t.Parallel()
	r := start(t, 64*mib, 1, "hard")
	r.fill(85, batch(func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprint("/t/big/", n), 450) }))
	for n := range 20 {
		r.lock(fmt.Sprint("/t/quiet/lock", n))
	}
	if e := r.servers[0].Enforcer(); e.Brake().Room > 0 || r.heldBack() > 0 {
		t.Fatalf("%d were held back, with %d bytes of room", r.heldBack(), e.Brake().Room)
	}
}

func TestAFileThatIsLargeButFreeSlowsNobody(t *testing.T) {
	t.Parallel()
	r := startEtcd(t, 64*mib)
	r.fill(31, live("/t/big/"))
	for size, _ := r.percent(); size < 98; size, _ = r.percent() {
		r.do(r.etcd.Client, etcdtest.Put("/t/gone/key", max(10_000, int(96-size)*20_000)))
		r.commit()
	}
	r.do(r.etcd.Client, clientv3.OpDelete("/t/gone/key"))
	_, err := r.etcd.Client.Compact(r.patient(), r.revision(), clientv3.WithCompactPhysical())
	r.check(err)
	for range 3 {
		r.commit()
	}
	r.serve(1, fmt.Sprintf(oneRule, 0))
	// The file shows that it absorbs such writes, and a second of samples confirms that.
	for range 300 {
		r.do(r.etcd.Client, etcdtest.Put("/t/quiet/state", 4000))
	}
	for range 4 {
		r.catchUp()
		<-time.After(300 * time.Millisecond)
	}
	for range 200 { // four times what the file could grow by
		r.do(r.quiet, etcdtest.Put("/t/quiet/state", 4000))
	}
	if held := r.servers[0].Enforcer().Usage().Held; len(held) > 0 || !strings.Contains(r.file(), "at 98%") {
		t.Fatalf("%v; %s", held, r.file())
	}
}

func TestARestartGivesAFlooderNothing(t *testing.T) {
	t.Parallel()
	r, text := startEtcd(t, 64*mib), fmt.Sprintf(oneRule+"\ndata_dir: %s", 0, t.TempDir())
	r.serve(1, text).fill(74, live("/t/big/"))
	pile := live("/t/loud/")
	r.refusal(1, pile)
	r.commit()
	_, before := r.percent()
	for start := 1; start <= 3; start++ {
		r.servers[0].Stop()
		r.servers, r.loud = nil, nil
		r.serve(1, text).refusal(1, func(n int) clientv3.Op { return pile(10_000*start + n) })
	}
	r.commit()
	if _, after := r.percent(); after > before+1 {
		t.Fatalf("it was at %d%%, and now %s", before, r.file())
	}
}
