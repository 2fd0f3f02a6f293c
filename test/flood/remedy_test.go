//go:build e2e

package flood

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// Each kind of refusal is told in the same way everywhere, and its remedy works.
func TestEachRefusalHasOneAccountAndARemedyThatWorks(t *testing.T) {
	t.Parallel()
	numbered := func(format string, groups, size int) func(int) clientv3.Op {
		return func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprintf(format, n%groups, n), size) }
	}
	for name, kind := range map[string]struct {
		fill                func(int) clientv3.Op
		percent             int64
		write               func(int) clientv3.Op
		keys                string // that are to blame
		who, reason, remedy string
		says                string
	}{
		"history": {rewrite("/t/loud/key", 100_000), 77, rewrite("/t/loud/key", 100_000), "", "tenants/loud", "heavy", "compact", "of history"},
		"growth":  {live("/t/loud/"), 74, numbered("/t/loud/%d/%d", 1, 20_000), "/t/loud/", "tenants/loud", "heavy", "delete_compact", "of new data"},
		"small keys": {
			batch(numbered("/t/loud/%d/%d", 1, 30)), 38, batch(numbered("/t/loud/more%d/%d", 1, 30)), "/t/loud/",
			"tenants/loud", "heavy", "delete_compact", "deleting its keys would take",
		},
		"a resource": {
			batchOf(10, numbered("/registry/secrets/ns%d/%d", 40, 10_000)), 74, numbered("/registry/secrets/ns%d/s%d", 40, 10_000), "/registry/secrets/",
			"/registry/secrets/", "crowd", "delete_compact", "in 40 groups",
		},
		"new groups": {
			live("/t/big/"), 76, func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprintf("/new%d/key", n), 20_000) }, "/new",
			"(new groups)", "crowd", "delete_compact", "that are new",
		},
		"no room":       {batchOf(50, func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprint("/t/loud/", n%50), 1900) }), 90, rewrite("/t/quiet/key", 50_000), "", "tenants/quiet", "no_room", "compact", "too little for a write"},
		"a large value": {live("/t/big/"), 60, rewrite("/t/loud/key", 1_400_000), "/t/big/", "tenants/loud", "file", "delete_compact_defragment", "a write this large"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, 16*mib, 1, "hard")
			r.fill(kind.percent, kind.fill)
			text := r.refusal(1, kind.write)
			r.Log(text)
			r.mustSay(text, kind.says)
			held, key := r.account(kind.who)
			if held.Reason != kind.reason || !strings.HasPrefix(held.Remedy, kind.remedy) || !strings.HasSuffix(text, "; "+held.Advice) {
				t.Fatalf("usage has %+v", held)
			}
			r.mustSay(r.metrics(), fmt.Sprintf("quotaproxy_brake_holds{reason=%q,remedy=%q,who=%q} 1", held.Reason, held.Remedy, held.Who))
			explained, err := r.admin().Explain(r.patient(), []byte(key), false)
			if h := explained.HeldBack; err != nil || h == nil || h.Who != held.Who || h.Reason != held.Reason || h.Advice != held.Advice {
				t.Fatalf("explain has %+v, %v", h, err)
			}

			if strings.Contains(text, "delete keys") {
				r.do(r.loud[0], clientv3.OpDelete(kind.keys, clientv3.WithPrefix()))
			}
			r.compact()
			if strings.Contains(text, "defragment") {
				_, err := r.etcd.Client.Defragment(r.patient(), r.etcd.URL)
				r.check(err)
			}
			etcdtest.Eventually(t, "the remedy to work", func() error {
				_, err := r.loud[0].Do(r.patient(), kind.write(1_000_000))
				return err
			})
			r.checkNoAlarm()
		})
	}
}

func (r *rig) admin() *api.Client {
	client, err := api.NewClient(r.servers[0].AdminAddr().String(), nil)
	r.check(err)
	return client
}

// account returns what usage says of who, and a key of a write that was held back.
func (r *rig) account(who string) (held api.HeldBack, key string) {
	r.Helper()
	usage, err := r.admin().Usage(r.patient(), "", false)
	r.check(err)
	i := slices.IndexFunc(usage.Brake.HeldBack, func(h api.HeldBack) bool { return h.Who == who })
	if i < 0 {
		r.Fatalf("usage does not name %s: %+v", who, usage.Brake)
	}
	for _, c := range r.servers[0].Enforcer().Usage().Held {
		if c.Who() == who {
			key = c.Key
		}
	}
	return usage.Brake.HeldBack[i], key
}

func (r *rig) metrics() string {
	reply, err := http.Get("http://" + r.servers[0].AdminAddr().String() + "/metrics")
	r.check(err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	r.check(err)
	return string(text)
}
