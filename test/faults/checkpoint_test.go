//go:build e2e

package faults

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func (r *replica) files() (paths []string) {
	r.f.Helper()
	r.f.check(filepath.WalkDir(r.dataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	}))
	if len(paths) == 0 {
		r.f.Fatal("the data directory has no files")
	}
	return paths
}

func (r *replica) writeGarbage() {
	r.f.Helper()
	random, garbage := rand.NewChaCha8([32]byte{}), make([]byte, 100)
	for _, path := range r.files() {
		_, _ = random.Read(garbage)
		r.f.check(os.WriteFile(path, garbage, 0o600))
	}
}

func (r *replica) deleteDirectory() {
	r.f.Helper()
	// A save at the same moment can leave a file in the way.
	etcdtest.Eventually(r.f, "the directory to go", func() error { return os.RemoveAll(r.dataDir) })
}

var damages = []struct {
	name string
	do   func(*replica)
	says string
}{
	{"garbage", (*replica).writeGarbage, "it is corrupt"},
	{"deleted", (*replica).deleteDirectory, "no checkpoint to start from"},
}

func TestCheckpointDamagedWhileDown(t *testing.T) {
	t.Parallel()
	for _, damage := range damages {
		t.Run(damage.name, func(t *testing.T) {
			f := start(t)
			f.fill("old", 50, 100)
			r := f.startProxy(tenants)
			r.stop()
			damage.do(r)
			f.fill("new", 5, 100)
			logged := len(r.Logs())
			r.restart()
			r.wantExact()
			r.wantScans("start")
			if !strings.Contains(r.Logs()[logged:], damage.says) {
				t.Errorf("the log does not say %q", damage.says)
			}

			r.stop()
			r.restart()
			r.wantExact()
			r.wantScans()
		})
	}
}

func TestCheckpointDamagedWhileRunning(t *testing.T) {
	t.Parallel()
	for _, damage := range damages {
		t.Run(damage.name, func(t *testing.T) {
			f := start(t)
			f.fill("old", 50, 100)
			r := f.startProxy(tenants)
			r.awaitSaved()
			damage.do(r)
			f.fill(strings.Repeat("long", 1000), 5, 5000) // the next save takes several pages of the log
			r.awaitSaved()
			r.wantEnforced()

			r.restart()
			r.wantExact()
			r.wantScans()
		})
	}
}

func TestCheckpointOfAnotherCluster(t *testing.T) {
	f := start(t)
	f.fill("k", 10, 100)
	r := f.startProxy(tenants)
	r.stop()

	f.etcd = harness.StartEtcd(t)
	f.direct, r.Endpoints = f.etcd.Client, []string{f.etcd.URL}
	f.fill("k", 10, 200)
	r.restart()
	r.wantExact()
	r.wantScans("history")
	r.WaitLog("the ledger is of another cluster")
}

func TestUnwritableDirectory(t *testing.T) {
	f := start(t)
	// Permissions would not stop root, but a file in the path does.
	obstacle := filepath.Join(t.TempDir(), "file")
	f.check(os.WriteFile(obstacle, nil, 0o600))
	f.fill("k", 10, 100)
	r := f.launchProxy(tenants, filepath.Join(obstacle, "data"))
	r.WaitReady()
	r.WaitLog("cannot keep the checkpoint")
	r.awaitMetric(1, "checkpoint_failures_total")
	r.wantExact()
	r.wantEnforced()

	f.check(os.Remove(obstacle))
	r.awaitSaved()
}

func TestDirectoryHeldByAnotherProxy(t *testing.T) {
	f := start(t)
	r := f.startProxy(tenants)
	harness.Quotaproxy(t, "serve", "--config", r.ConfigFile, "--endpoints", f.etcd.URL,
		"--listen", etcdtest.FreeAddr(t), "--admin-listen", etcdtest.FreeAddr(t),
	).Fails(r.dataDir + ": the data directory is in use by another quotaproxy")

	r.wantEnforced()
	r.stop()
	r.restart()
	r.wantScans()
}

func TestForeignFilesStay(t *testing.T) {
	f := start(t)
	r := f.startProxy(tenants)
	r.stop()
	generation := filepath.Join(r.dataDir, "quotaproxy-checkpoint-00000001") // of an earlier release
	r.writeGarbage()
	foreign := []string{
		filepath.Join(r.dataDir, "MANIFEST"), filepath.Join(r.dataDir, "000001.sst"),
		filepath.Join(r.dataDir, "member", "snap", "db"), filepath.Join(generation, "notes.txt"),
	}
	for _, path := range foreign {
		f.check(os.MkdirAll(filepath.Dir(path), 0o700))
		f.check(os.WriteFile(path, []byte(path), 0o600))
	}
	f.check(os.WriteFile(filepath.Join(generation, "MANIFEST"), []byte("garbage"), 0o600))
	for range 2 {
		r.restart()
		r.stop()
	}
	for _, path := range foreign {
		if got, err := os.ReadFile(path); string(got) != path {
			t.Errorf("%s holds %q, %v", path, got, err)
		}
	}
	if left, _ := os.ReadDir(generation); len(left) != 1 {
		t.Errorf("the damaged checkpoint's directory holds %v, want only the foreign file", left)
	}
}

func TestCheckpointIsPrivateAndHoldsNoValues(t *testing.T) {
	const key, value = "/t/a/the-name-of-a-key", "the-value-of-a-key"
	f := start(t)
	r := f.startProxy(tenants)
	f.do(r.client, clientv3.OpPut(key, value))
	r.wantExact()
	r.stop()

	var all []byte
	for _, path := range r.files() {
		content, err := os.ReadFile(path)
		f.check(err)
		all = append(all, content...)
	}
	if hasKey, hasValue := bytes.Contains(all, []byte(key)), bytes.Contains(all, []byte(value)); !hasKey || hasValue {
		t.Errorf("the files hold the key: %t; the value: %t", hasKey, hasValue)
	}
	info, err := os.Stat(r.dataDir)
	f.check(err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("the directory has mode %v", info.Mode())
	}
}
