package follower

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// bumpRevision does to a stopped member what `etcdutl snapshot restore
// --bump-revision --mark-compacted` does.
func bumpRevision(t *testing.T, dir string, revision uint64) {
	db, err := bbolt.Open(filepath.Join(dir, "member", "snap", "db"), 0o600, nil)
	must(t, err)
	defer db.Close()
	key := binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, revision), '_'), 0)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		return errors.Join(tx.Bucket([]byte("key")).Put(key, nil), tx.Bucket([]byte("meta")).Put([]byte("scheduledCompactRev"), key))
	}))
}

func TestNoticesAnotherHistory(t *testing.T) {
	t.Parallel()
	// After the backup, the first history rewrites 40 keys with values of 50
	// bytes. The second rewrites the same keys with these sizes.
	sizes := func(n, size int) []int {
		all := make([]int, n)
		for i := range all {
			all[i] = size
		}
		return all
	}
	for _, c := range []struct {
		name   string
		wipe   bool
		bump   uint64
		second []int
		want   reason
	}{
		{name: "lower", second: sizes(3, 60), want: reasonHistory},
		{name: "equal", second: sizes(40, 60), want: reasonHistory},
		{name: "higher", second: sizes(70, 60), want: reasonHistory},
		{name: "wiped", wipe: true, second: sizes(70, 50), want: reasonHistory},
		{name: "bumped", bump: 1_000_000, want: reasonCompacted},
		{name: "alike but for one old key", second: append([]int{50, 51}, sizes(38, 50)...), want: reasonDrift},
	} {
		for _, running := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/running=%t", c.name, running), func(t *testing.T) {
				t.Parallel()
				etcd := etcdtest.Start(t)
				rewrite := func(sizes []int) {
					for i, size := range sizes {
						put(t, etcd.Client, fmt.Sprintf("/k/%07d", i), size)
					}
				}
				fill(t, etcd.Client, "/k/", 200, 10)
				backup := filepath.Join(t.TempDir(), "backup")
				etcd.Stop()
				if !c.wipe {
					// Cutting the log's preallocated tail off keeps the copy small.
					logs, _ := filepath.Glob(filepath.Join(etcd.Config.Dir, "member", "wal", "*.wal"))
					must(t, os.Truncate(logs[0], 1<<20))
					must(t, os.CopyFS(backup, os.DirFS(etcd.Config.Dir)))
				}
				etcd.Restart()
				rewrite(sizes(40, 50))
				link := etcdtest.NewLink(t, etcd.URL)
				conn := etcdtest.Conn(t, link.URL)
				r := follow(t, Options{Conn: conn})
				r.awaitExact(etcd.Client)
				clusterID := r.ClusterID()
				if !running {
					r.stop()
				}

				link.Cut()
				etcd.Stop()
				if c.bump != 0 {
					bumpRevision(t, backup, c.bump)
				}
				etcd.Config.Dir = backup
				etcd.Restart()
				rewrite(c.second)
				link.Resume()
				conn.ResetConnectBackoff()
				if !running {
					r = follow(t, Options{Conn: conn, Sink: r.sink, ClusterID: clusterID})
				}
				r.awaitCount("rebuilds_total", string(c.want), 1)
				put(t, etcd.Client, "/afterwards", 1)
				r.awaitExact(etcd.Client)
				r.wantReplaced(2)
				if r.ClusterID() != clusterID {
					t.Error("the cluster id changed, so this test shows nothing about histories")
				}
			})
		}
	}
}

func TestNoticesAnotherCluster(t *testing.T) {
	t.Parallel()
	first, second := etcdtest.Start(t), etcdtest.Start(t)
	put(t, first.Client, "/same", 1)
	put(t, second.Client, "/same", 1)
	r := follow(t, Options{Conn: etcdtest.Conn(t, first.URL)})
	r.awaitExact(first.Client)
	r.stop()

	options := Options{Conn: etcdtest.Conn(t, second.URL), Sink: r.sink, ClusterID: r.ClusterID()}
	if _, err := New(options).Head(t.Context()); err == nil {
		t.Error("Head accepted the revision of another cluster")
	}
	r = follow(t, options)
	r.awaitCount("rebuilds_total", string(reasonHistory), 1)
	if _, err := r.Head(t.Context()); err != nil {
		t.Errorf("Head after the rebuild: %v", err)
	}
}

func TestHeadRefusesARevisionBehindTheLedger(t *testing.T) {
	t.Parallel()
	f := New(Options{Conn: etcdtest.Conn(t, etcdtest.Start(t).URL)})
	f.revision.Store(5)
	_, err := f.Head(t.Context())
	if cause, ok := errors.AsType[*outdatedError](err); !ok || cause.reason != reasonHistory {
		t.Errorf("Head = %v, want word of another history", err)
	}
}
