package etcdtest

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

const (
	versionVariable = "QUOTAPROXY_TEST_ETCD"
	dirVariable     = "QUOTAPROXY_TEST_ETCD_DIR"

	// newest is the version that is embedded, and the one whose etcdctl and etcdutl are used.
	newest = "3.7"
)

// Version is the version of etcd under test, such as "3.7".
func Version() string { return cmp.Or(os.Getenv(versionVariable), newest) }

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

// Program returns the path of "etcd", "etcdctl" or "etcdutl", built if need be.
func Program(t testing.TB, name string) string {
	t.Helper()
	if name == "etcd" {
		return ProgramOf(t, Version(), name)
	}
	return ProgramOf(t, newest, name)
}

// ProgramOf is Program for one of the versions in test/etcd.
func ProgramOf(t testing.TB, version, name string) string {
	t.Helper()
	given := os.Getenv(dirVariable)
	dir := filepath.Join(cmp.Or(given, filepath.Join(Root(t), ".tools", "etcd")), version)
	program := filepath.Join(dir, name)
	// Programs in a given directory are used as they are; ours follow the pinned versions.
	if _, err := os.Stat(program); err != nil || given == "" {
		BuildOnce(t, dir, "sh", filepath.Join(Root(t), "test", "etcd", "build.sh"), version, dir)
	}
	return program
}

var (
	buildMu sync.Mutex
	builds  = map[string]error{} // by target
)

// BuildOnce runs the command that makes target, unless this process already has.
func BuildOnce(t testing.TB, target, program string, args ...string) {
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
