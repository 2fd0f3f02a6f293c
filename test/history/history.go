// Package history is the tests' oracle for usage. It reads etcd with etcd's own
// client and shares no code with the ledger.
package history

import (
	"context"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// Usage is what the keys under a prefix hold at one revision.
type Usage struct {
	Revision    int64
	Bytes, Keys int64
}

// Scan sums the keys under prefix as they are now.
func Scan(t testing.TB, etcd *clientv3.Client, prefix string) Usage {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
	defer cancel()
	reply, err := etcd.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		t.Fatalf("scan %q: %v", prefix, err)
	}
	u := Usage{Revision: reply.Header.Revision, Keys: int64(len(reply.Kvs))}
	for _, kv := range reply.Kvs {
		u.Bytes += int64(len(kv.Key) + len(kv.Value))
	}
	return u
}

// Replay returns the usage of prefix after each revision so far. etcd must not
// have been compacted.
func Replay(t testing.TB, etcd *clientv3.Client, prefix string) []Usage {
	t.Helper()
	head := Scan(t, etcd, prefix)
	ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
	defer cancel()
	watch := etcd.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(1))

	revisions := []Usage{{Revision: 1}}
	sizes := map[string]int64{}
	for now := revisions[0]; now.Revision < head.Revision; {
		reply, open := <-watch
		if !open || reply.Err() != nil {
			t.Fatalf("replay stopped at revision %d of %d: %v", now.Revision, head.Revision, reply.Err())
		}
		for _, event := range reply.Events {
			if event.Kv.ModRevision > head.Revision {
				break
			}
			if event.Kv.ModRevision != now.Revision {
				now.Revision = event.Kv.ModRevision
				revisions = append(revisions, now)
			}
			if key := string(event.Kv.Key); strings.HasPrefix(key, prefix) {
				now.Bytes -= sizes[key]
				delete(sizes, key)
				if event.Type == clientv3.EventTypePut {
					sizes[key] = int64(len(key) + len(event.Kv.Value))
				}
				now.Bytes, now.Keys = now.Bytes+sizes[key], int64(len(sizes))
			}
			revisions[len(revisions)-1] = now
		}
	}
	if last := revisions[len(revisions)-1]; last != head {
		t.Fatalf("replay ends at %+v, but a scan finds %+v", last, head)
	}
	return revisions
}

// Peak returns the revision with the most bytes.
func Peak(revisions []Usage) (peak Usage) {
	for _, u := range revisions {
		if u.Bytes > peak.Bytes {
			peak = u
		}
	}
	return peak
}
