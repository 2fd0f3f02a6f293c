package harness

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// newestEtcd is the default version, and the one whose etcdctl and etcdutl are used.
const newestEtcd = "3.7"

// EtcdVersion is the version that StartEtcd and StartCluster run, such as "3.7".
func EtcdVersion() string { return cmp.Or(os.Getenv("QUOTAPROXY_TEST_ETCD"), newestEtcd) }

// Root is the repository's top directory.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := root()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

var root = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "test", "etcd", "build.sh")); err == nil {
			return dir, nil
		}
	}
	return "", cmp.Or(err, errors.New("the tests must run inside the repository"))
})

// EtcdProgram returns the path of "etcd", "etcdctl" or "etcdutl".
func EtcdProgram(t testing.TB, name string) string {
	t.Helper()
	version := newestEtcd
	if name == "etcd" {
		version = EtcdVersion()
	}
	given := os.Getenv("QUOTAPROXY_TEST_ETCD_DIR")
	dir := filepath.Join(cmp.Or(given, filepath.Join(Root(t), ".tools", "etcd")), version)
	program := filepath.Join(dir, name)
	// Programs in a given directory are used as they are; ours follow the pinned versions.
	if _, err := os.Stat(program); err != nil || given == "" {
		buildOnce(t, dir, "sh", filepath.Join(Root(t), "test", "etcd", "build.sh"), version, dir)
	}
	return program
}

// Binary returns the path of quotaproxy.
func Binary(t testing.TB) string {
	t.Helper()
	if given := os.Getenv("QUOTAPROXY_TEST_BINARY"); given != "" {
		return given
	}
	program := filepath.Join(Root(t), ".tools", "quotaproxy")
	buildOnce(t, program, "go", "build", "-C", Root(t), "-buildvcs=false", "-o", program, "./cmd/quotaproxy")
	return program
}

var (
	buildMu sync.Mutex
	builds  = map[string]error{} // by target
)

func buildOnce(t testing.TB, target, program string, args ...string) {
	t.Helper()
	buildMu.Lock()
	defer buildMu.Unlock()
	if _, done := builds[target]; !done {
		output, err := exec.Command(program, args...).CombinedOutput()
		if err != nil {
			err = fmt.Errorf("build %s: %w\n%s", target, err, output)
		}
		builds[target] = err
	}
	if err := builds[target]; err != nil {
		t.Fatal(err)
	}
}
