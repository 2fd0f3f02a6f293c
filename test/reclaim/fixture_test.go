//go:build e2e

// Package reclaim tests the reclaim command and automatic reclaiming, with the
// binary and etcd processes.
package reclaim

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const quota = 16 << 20

// With a commit for each write, all members have files of one size.
var small = harness.WithFlags(fmt.Sprint("--quota-backend-bytes=", quota), "--log-level=info", "--unsafe-no-fsync", "--backend-batch-limit=1")

// steady keeps the leader on a busy machine.
var steady = harness.WithFlags("--election-timeout=5000")

// together runs all the tests at once, whatever the number of processors. They
// spend most of their time waiting for turns.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	t.Parallel()
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	etcdtest.Eventually(t, what, func() error {
		if !holds() {
			return errors.New("it has not happened")
		}
		return nil
	})
}

func put(t *testing.T, client *clientv3.Client, key string, size int) (revision int64) {
	t.Helper()
	reply, err := client.Do(t.Context(), etcdtest.Put(key, size))
	must(t, err)
	return reply.Put().Header.Revision
}

// seed writes live data: enough for a file of over a megabyte.
func seed(t *testing.T, client *clientv3.Client) {
	t.Helper()
	for i := range 30 {
		put(t, client, fmt.Sprint("/kept/", i), 50_000+i)
	}
}

func everyKey(t *testing.T, m *harness.Member) (keys []string) {
	t.Helper()
	m.WaitReady()
	reply, err := m.Client.Get(t.Context(), "\x00", clientv3.WithFromKey())
	must(t, err)
	for _, kv := range reply.Kvs {
		keys = append(keys, fmt.Sprint(string(kv.Key), len(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version))
	}
	return keys
}

func wantKeys(t *testing.T, cluster *harness.Cluster, want []string) {
	t.Helper()
	for _, m := range cluster.Members {
		if got := everyKey(t, m); !slices.Equal(got, want) {
			t.Errorf("%s has %d keys, which differ from the %d before", m.Name, len(got), len(want))
		}
	}
}

func noSpace(t *testing.T, client *clientv3.Client) (raised bool) {
	t.Helper()
	etcdtest.Eventually(t, "the alarms", func() error {
		reply, err := client.AlarmList(t.Context())
		raised = err == nil && len(reply.Alarms) > 0
		return err
	})
	return raised
}

func compacted(t *testing.T, client *clientv3.Client, revision int64) bool {
	_, err := client.Get(t.Context(), "/", clientv3.WithRev(revision))
	return errors.Is(err, rpctypes.ErrCompacted)
}

// wantTurns checks by etcd's own logs that every member was defragmented, and no two at once.
func wantTurns(t *testing.T, cluster *harness.Cluster, last *harness.Member) {
	t.Helper()
	for _, m := range cluster.Members {
		spans := m.Defragmentations()
		if len(spans) == 0 {
			t.Fatalf("%s was not defragmented", m.Name)
		}
		for _, other := range cluster.Members {
			for _, b := range other.Defragmentations() {
				if m != other && slices.ContainsFunc(spans, func(a harness.Span) bool { return a.From.Before(b.To) && b.From.Before(a.To) }) {
					t.Errorf("%s and %s were defragmented at once", m.Name, other.Name)
				}
			}
		}
		if last != nil && last.Defragmentations()[0].From.Before(spans[0].From) {
			t.Errorf("the leader %s went before %s", last.Name, m.Name)
		}
	}
}

func wantNoDefragmentation(t *testing.T, members ...*harness.Member) {
	t.Helper()
	for _, m := range members {
		if spans := m.Defragmentations(); len(spans) > 0 {
			t.Errorf("%s was defragmented: %v", m.Name, spans)
		}
	}
}

// startingAt lists the members' endpoints with first's in front.
func startingAt(first *harness.Member, cluster *harness.Cluster) []string {
	return append([]string{first.URL}, slices.DeleteFunc(cluster.Endpoints(), func(url string) bool { return url == first.URL })...)
}

func follower(cluster *harness.Cluster) *harness.Member {
	leader := cluster.Leader()
	return cluster.Members[slices.IndexFunc(cluster.Members, func(m *harness.Member) bool { return m != leader })]
}

// idleWatch watches a key that nobody writes. The function that it returns writes
// the key, and wants that event to be the first that the watch has seen.
func idleWatch(t *testing.T, client *clientv3.Client, key string) (wantAlive func()) {
	t.Helper()
	events := client.Watch(t.Context(), key, clientv3.WithCreatedNotify())
	<-events
	return func() {
		t.Helper()
		etcdtest.Eventually(t, "a put", func() error {
			_, err := client.Put(t.Context(), key, "")
			return err
		})
		select {
		case reply := <-events:
			if reply.Err() != nil || len(reply.Events) == 0 {
				t.Errorf("the idle watch on %s got %+v: %v", key, reply, reply.Err())
			}
		case <-time.After(etcdtest.Patience):
			t.Errorf("the idle watch on %s got nothing", key)
		}
	}
}
