//go:build e2e

package dropin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
	"github.com/quotaproxy/quotaproxy/test/history"
)

const clusterRules = "when_stale: reject" + rules + `
  - {name: load, prefixes: [/load/], mode: hard, max_bytes: 100MiB}
`

func TestEachMemberFailsInTurn(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*harness.Member) }{
		"killed": {func(m *harness.Member) { m.Kill() }, (*harness.Member).Restart},
		"frozen": {func(m *harness.Member) { m.Freeze() }, func(m *harness.Member) { m.Thaw(); m.WaitReady() }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cluster := patient(t), harness.StartCluster(t)
			proxy := harness.StartProxy(t, clusterRules, cluster.Endpoints()...)
			proxy.WaitReady()
			c, client := dial(t, proxy.URL, nil), harness.Client(t, clientv3.Config{Endpoints: []string{proxy.URL}})
			awaitPut(c, "/t/a/k", quota)
			watch := client.Watch(ctx, "/load/", clientv3.WithPrefix(), clientv3.WithRev(1))
			stopLoad := startLoad(t, client)

			var seen []harness.Usage
			for spared := slices.Clone(cluster.Members); len(spared) > 0; {
				i := max(0, indexInUse(c, spared))
				m := spared[i]
				spared = slices.Delete(spared, i, i+1)

				began := time.Now()
				fault.begin(m)
				awaitPut(c, "/t/"+m.Name+"/k", quota)
				t.Logf("%s: writes passed again after %v", m.Name, time.Since(began).Round(100*time.Millisecond))
				seen = append(seen, proxy.Usage())
				etcdtest.Eventually(t, "a refusal", func() error {
					err := c.put("/t/"+m.Name+"/more", 20)
					if status.Code(err) == codes.Unavailable {
						return err
					}
					wantError(t, "a put in a full group", err, codes.ResourceExhausted, refusal)
					return nil
				})
				fault.end(m)
			}
			acknowledged := stopLoad()
			seen = append(seen, proxy.Usage())

			direct := cluster.Leader().Client
			revisions := history.Replay(t, direct, "/load/")
			for _, usage := range seen {
				g := usage.Group("load")
				if want := revisions[usage.Revision-1]; want != (history.Usage{Revision: usage.Revision, Bytes: g.Bytes, Keys: g.Keys}) {
					t.Errorf("usage at revision %d was %+v, want %+v", usage.Revision, g, want)
				}
			}
			// The client's one watch shows every write, and each once.
			for left := revisions[len(revisions)-1].Keys; left > 0; {
				reply, open := <-watch
				if !open || reply.Err() != nil {
					t.Fatalf("the watch ended %d events early: %v", left, reply.Err())
				}
				for _, event := range reply.Events {
					if left--; event.Kv.Version != 1 {
						t.Errorf("%s was written twice", event.Kv.Key)
					}
					delete(acknowledged, string(event.Kv.Key))
				}
			}
			if len(acknowledged) > 0 {
				t.Errorf("%d acknowledged writes never showed", len(acknowledged))
			}
		})
	}
}

func awaitPut(c caller, key string, size int) {
	c.t.Helper()
	etcdtest.Eventually(c.t, "a put of "+key, func() error { return c.put(key, size) })
}

// indexInUse finds the member that the proxy is using, which is the worst to lose.
func indexInUse(c caller, members []*harness.Member) (index int) {
	c.t.Helper()
	etcdtest.Eventually(c.t, "the member list", func() error {
		list, err := pb.NewClusterClient(c.conn).MemberList(c.ctx, &pb.MemberListRequest{})
		for _, listed := range list.GetMembers() {
			if listed.ID == list.Header.MemberId {
				index = slices.IndexFunc(members, func(m *harness.Member) bool { return m.Name == listed.Name })
				return nil
			}
		}
		return errors.Join(err, errors.New("no member answered"))
	})
	return index
}

// startLoad puts new keys, each once, until stop returns those that were acknowledged.
func startLoad(t *testing.T, client *clientv3.Client) (stop func() map[string]bool) {
	ctx := patient(t)
	running, cancel := context.WithCancel(ctx)
	pace := rate.NewLimiter(100, 1)
	var (
		writers      sync.WaitGroup
		mu           sync.Mutex
		acknowledged = map[string]bool{}
	)
	for w := range 4 {
		writers.Go(func() {
			for i := 0; pace.Wait(running) == nil; i++ {
				key := fmt.Sprintf("/load/%d/%d", w, i)
				_, err := client.Put(ctx, key, strings.Repeat("x", i%100))
				if status.Code(err) == codes.ResourceExhausted {
					t.Errorf("a put that fits: %v", err)
				} else if err == nil {
					mu.Lock()
					acknowledged[key] = true
					mu.Unlock()
				}
			}
		})
	}
	stop = func() map[string]bool {
		cancel()
		writers.Wait()
		return acknowledged
	}
	t.Cleanup(func() { stop() })
	return stop
}
