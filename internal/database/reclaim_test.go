package database

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func everyKey(t *testing.T, etcd *etcdtest.Etcd) (keys []string) {
	t.Helper()
	reply, err := etcd.Client.Get(t.Context(), "\x00", clientv3.WithFromKey())
	must(t, err)
	for _, kv := range reply.Kvs {
		keys = append(keys, fmt.Sprintf("%q=%q %d %d %d", kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version))
	}
	return keys
}

func TestBringsThreeMembersBackFromNoSpace(t *testing.T) {
	members := etcdtest.StartCluster(t, withSmallQuota)
	ctx, client := t.Context(), members[0].Client
	for i := range 200 {
		_, err := client.Put(ctx, fmt.Sprint("/kept/", i), fmt.Sprint("value ", i))
		must(t, err)
	}
	// Many small revisions make the compaction take several of etcd's batches.
	for range 40 {
		ops := make([]clientv3.Op, 100)
		for i := range ops {
			ops[i] = etcdtest.Put(fmt.Sprint("/churn/", i), 500)
		}
		_, err := client.Txn(ctx).Then(ops...).Commit()
		must(t, err)
	}
	etcdtest.Eventually(t, "NOSPACE", func() error {
		if _, err := client.Do(ctx, etcdtest.Put("/hot", 50_000)); !errors.Is(err, rpctypes.ErrNoSpace) {
			return errors.Join(errors.New("no alarm"), err)
		}
		return nil
	})
	want := everyKey(t, members[0])

	r, err := NewReclaimer(ctx, dial(t, at(members[0].URL)), smallQuota)
	must(t, err)
	defer r.Close()
	if !r.NoSpace() || len(r.Files()) != 3 {
		t.Fatalf("NOSPACE is %t in %+v", r.NoSpace(), r.Files())
	}
	must(t, r.Compact(ctx, r.Revision))
	var leaders []bool
	must(t, r.Defragment(ctx, func(before, after File) {
		if leaders = append(leaders, before.Leader); before.Bytes < smallQuota/2 || after.Bytes > smallQuota/16 {
			t.Errorf("from %+v to %+v", before, after)
		}
	}))
	if !slices.Equal(leaders, []bool{false, false, true}) {
		t.Errorf("which of those defragmented led: %v", leaders)
	}
	must(t, r.Disarm(ctx))
	for _, m := range members {
		if got := everyKey(t, m); !slices.Equal(got, want) {
			t.Errorf("%s has %d keys, which differ from the %d before", m.Config.Name, len(got), len(want))
		}
	}
	for _, m := range members {
		_, err := m.Client.Do(ctx, etcdtest.Put("/hot", 50_000))
		must(t, err)
	}

	// A member that fails on the way stops the rest, and then any new attempt.
	done := 0
	var stopped string
	err = r.Defragment(ctx, func(_, after File) {
		done, stopped = done+1, after.Member
		members[slices.IndexFunc(members, func(m *etcdtest.Etcd) bool { return m.Config.Name == stopped })].Stop()
	})
	if done != 1 || err == nil || !strings.Contains(err.Error(), "member "+stopped+" is not healthy") {
		t.Errorf("defragmented %d members, then: %v", done, err)
	}
	if _, err := NewReclaimer(ctx, dial(t, at(r.Files()[2].Endpoint)), 0); err == nil || !strings.Contains(err.Error(), "cannot reach member "+stopped) {
		t.Errorf("with a member down: %v", err)
	}
}
