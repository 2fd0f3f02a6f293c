package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "snapshot.db")
	must(t, os.WriteFile(path, content, 0o400))
	return path
}

func takeSnapshot(t *testing.T, etcd *etcdtest.Etcd) []byte {
	reply, err := etcd.Client.SnapshotWithVersion(t.Context())
	must(t, err)
	defer reply.Snapshot.Close()
	content, err := io.ReadAll(reply.Snapshot)
	must(t, err)
	return content
}

func memberFile(etcd *etcdtest.Etcd) string {
	return filepath.Join(etcd.Config.Dir, "member", "snap", "db")
}

func startFilled(t *testing.T) *etcdtest.Etcd {
	etcd := etcdtest.Start(t)
	for i := range 300 {
		_, err := etcd.Client.Put(t.Context(), fmt.Sprintf("/k/%03d", i*7%300), strings.Repeat("v", i))
		must(t, err)
	}
	return etcd
}

func TestEqualsWhatEtcdServes(t *testing.T) {
	etcd := startFilled(t)
	for _, op := range []clientv3.Op{clientv3.OpPut("/hot", "12345"), clientv3.OpPut("/hot", "123"), clientv3.OpPut("/hot", ""), clientv3.OpPut("/gone", "12"), clientv3.OpDelete("/gone")} {
		_, err := etcd.Client.Do(t.Context(), op)
		must(t, err)
	}
	served, err := etcd.Client.Get(t.Context(), "\x00", clientv3.WithFromKey())
	must(t, err)
	want := accounting.NewIndex()
	for _, kv := range served.Kvs {
		want.Set(kv.Key, accounting.NewEntry(kv.Key, kv.Value, kv.ModRevision))
	}
	snapshot := write(t, takeSnapshot(t, etcd))
	etcd.Stop()

	for _, path := range []string{snapshot, memberFile(etcd)} {
		before, err := os.ReadFile(path)
		must(t, err)
		old := map[string]int64{}
		var done, total int64
		index, revision, err := Read(path, func(key []byte, size int64) { old[string(key)] += size }, func(d, n int64) { done, total = d, n })
		must(t, err)
		for change := range accounting.Diff(index, want) {
			t.Errorf("%s lacks %q %v", path, change.Key, change.Entry)
		}
		if revision != served.Header.Revision || done != 305 || total != 305 {
			t.Errorf("revision %d, want %d; progress %d of %d, want 305", revision, served.Header.Revision, done, total)
		}
		if want := map[string]int64{"/hot": 9 + 7, "/gone": 7 + 5}; !maps.Equal(old, want) {
			t.Errorf("old revisions: %v, want %v", old, want)
		}
		if after, err := os.ReadFile(path); err != nil || !bytes.Equal(before, after) {
			t.Errorf("%s changed: %v", path, err)
		}
	}
}

func TestRevisionOfAnEmptyKeyspace(t *testing.T) {
	etcd := etcdtest.Start(t)
	check := func(want int64) {
		t.Helper()
		index, revision, err := Read(write(t, takeSnapshot(t, etcd)), nil, nil)
		must(t, err)
		if index.Len() != 0 || revision != want {
			t.Errorf("%d keys at revision %d, want none at %d", index.Len(), revision, want)
		}
	}
	check(1)
	for _, op := range []clientv3.Op{clientv3.OpPut("/a", "1"), clientv3.OpDelete("/a")} {
		_, err := etcd.Client.Do(t.Context(), op)
		must(t, err)
	}
	_, err := etcd.Client.Compact(t.Context(), 3, clientv3.WithCompactPhysical())
	must(t, err)
	check(3)
}

func TestNamesWhatIsWrongWithAFile(t *testing.T) {
	etcd := startFilled(t)
	good := takeSnapshot(t, etcd)
	database := good[:len(good)-32]

	foreign := filepath.Join(t.TempDir(), "other.db")
	db, err := bbolt.Open(foreign, 0o600, nil)
	must(t, errors.Join(err, db.Close()))

	db, err = bbolt.Open(write(t, database), 0, &bbolt.Options{ReadOnly: true})
	must(t, err)
	looped := bytes.Clone(database)
	must(t, errors.Join(db.View(func(tx *bbolt.Tx) error {
		root := int(tx.Bucket([]byte("key")).Root())
		binary.NativeEndian.PutUint64(looped[root*db.Info().PageSize+pageHeaderBytes+8:], uint64(root))
		return nil
	}), db.Close()))

	flipped := bytes.Clone(good)
	flipped[len(flipped)/2] ^= 1

	for name, c := range map[string]struct {
		path string
		want error
	}{
		"absent":            {filepath.Join(t.TempDir(), "absent"), fs.ErrNotExist},
		"directory":         {etcd.Config.Dir, ErrNotSnapshot},
		"empty":             {write(t, nil), ErrNotSnapshot},
		"text":              {write(t, []byte("quotas: []\n")), ErrNotSnapshot},
		"zeros":             {write(t, make([]byte, 1<<16)), ErrNotSnapshot},
		"another program's": {foreign, ErrNotSnapshot},
		"first bytes":       {write(t, good[:100]), ErrCutShort},
		"first half":        {write(t, good[:len(good)/2]), ErrCutShort},
		"all but a byte":    {write(t, good[:len(good)-1]), ErrCutShort},
		"flipped bit":       {write(t, flipped), ErrCorrupt},
		"loop of pages":     {write(t, looped), ErrCorrupt},
		"running member":    {memberFile(etcd), ErrInUse},
	} {
		if _, _, err := Read(c.path, nil, nil); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.path) {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}

	// With no checksum, damage may go unnoticed, but it never crashes or hangs.
	random := rand.New(rand.NewPCG(3, 4))
	noticed := 0
	for range 300 {
		damaged := bytes.Clone(database)
		at := random.IntN(len(damaged)/4096)*4096 + random.IntN(64)
		binary.NativeEndian.PutUint32(damaged[at:], random.Uint32()>>random.IntN(32))
		if _, _, err := Read(write(t, damaged), nil, nil); err != nil {
			noticed++
		}
	}
	if noticed == 0 {
		t.Error("no damage was noticed")
	}
}
