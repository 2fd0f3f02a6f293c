//go:build e2e

package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// TestWatchesAreUndisturbed runs an API server in groups that allow no watcher, while a
// tenant beside it does all that is held back.
func TestWatchesAreUndisturbed(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*etcdtest.Patience)
	defer cancel()
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	etcd := harness.StartEtcd(t)
	proxy := harness.StartProxy(t, `
limits: {max_reply_memory: 16MiB}
quotas:
  - {name: cluster, kubernetes: {per: cluster}, mode: hard, max_watchers: 0}
  - {name: namespaces, kubernetes: {per: namespace}, mode: hard, max_watchers: 0}
  - {name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_watchers: 40, max_write_rate: 4MiB/min}
`, etcd.URL)
	proxy.WaitReady()
	c := New(t, Options{})
	c.EtcdURL = proxy.URL
	c.StartAPIServer()
	const configMaps = "/api/v1/namespaces/default/configmaps"
	etcdtest.Eventually(t, "the namespace", func() error { return c.Create(configMaps, "metadata: {name: first}") })
	body, err := c.Stream(ctx, configMaps+"?watch=true")
	must(nil, err)
	defer body.Close()
	events := json.NewDecoder(body)
	expect := func(name string) {
		t.Helper()
		var event struct {
			Type   string
			Object struct{ Metadata struct{ Name string } }
		}
		if err := events.Decode(&event); err != nil || event.Type != "ADDED" || event.Object.Metadata.Name != name {
			t.Fatalf("got %+v and %v, want %s added", event, err, name)
		}
	}
	expect("first")
	metric := func(name string, labels map[string]string) float64 {
		value, _ := proxy.Metric("quotaproxy_"+name, labels)
		return value
	}
	watchesEnded := metric("requests_total", map[string]string{"method": "Watch"})

	// The tenant leaves watches of its history unread, and wastes its rate from many clients.
	tenant := harness.Client(t, clientv3.Config{Endpoints: []string{proxy.URL}})
	for i := range 4 {
		must(tenant.Do(ctx, etcdtest.Put(fmt.Sprint("/t/loud/", i), 500_000)))
	}
	conn, err := grpc.NewClient(strings.TrimPrefix(proxy.URL, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	must(nil, err)
	defer conn.Close()
	const streams = 50
	for range streams {
		stream, err := pb.NewWatchClient(conn).Watch(ctx)
		must(nil, err)
		create := &pb.WatchCreateRequest{Key: []byte("/t/loud/"), RangeEnd: []byte("/t/loud0"), StartRevision: 1}
		must(nil, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
	}
	var flood sync.WaitGroup
	for range 32 {
		flood.Go(func() {
			for range 30 {
				losing := clientv3.Compare(clientv3.ModRevision("/t/loud/k"), "=", 1)
				if _, err := tenant.Txn(ctx).If(losing).Then(etcdtest.Put("/t/loud/k", 10_000)).Commit(); err != nil {
					t.Error(err)
				}
			}
		})
	}

	created := 0
	etcdtest.Eventually(t, "the tenant to be cut off", func() error {
		name := fmt.Sprint("object-", created)
		must(nil, c.Create(configMaps, fmt.Sprintf("{metadata: {name: %s}, data: {a: %s}}", name, strings.Repeat("x", 100_000*max(1-created/20, 0)+1))))
		expect(name)
		created++
		if metric("cut_connections_total", nil) == 0 {
			return errors.New("it is still connected")
		}
		return nil
	})
	flood.Wait()
	must(c.Get(configMaps)) // a consistent list, which needs the watch's progress

	cluster, loud := map[string]string{"group": "cluster"}, map[string]string{"group": "tenants/loud"}
	etcdtest.Eventually(t, "the counters", func() error {
		got := fmt.Sprint(metric("cut_connections_total", nil), metric("requests_total", map[string]string{"method": "Watch"})-watchesEnded,
			metric("group_refused_watches_total", cluster), metric("group_refused_watches_total", loud), metric("group_watchers", cluster) > 40)
		if want := fmt.Sprint(1, streams, 0, streams-40, true); got != want {
			return fmt.Errorf("cut connections, ended streams, refusals of each, and whether the API server's watches count: %s, want %s", got, want)
		}
		return nil
	})
}
