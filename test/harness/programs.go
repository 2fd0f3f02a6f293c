package harness

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// EtcdVersion is the version that StartEtcd and StartCluster run, such as "3.7".
func EtcdVersion() string { return etcdtest.Version() }

// Root is the repository's top directory.
func Root(t testing.TB) string {
	t.Helper()
	return etcdtest.Root(t)
}

// EtcdProgram returns the path of "etcd", "etcdctl" or "etcdutl".
func EtcdProgram(t testing.TB, name string) string {
	t.Helper()
	return etcdtest.Program(t, name)
}

// Binary returns the path of quotaproxy.
func Binary(t testing.TB) string {
	t.Helper()
	if given := os.Getenv("QUOTAPROXY_TEST_BINARY"); given != "" {
		return given
	}
	program := filepath.Join(Root(t), ".tools", "quotaproxy")
	etcdtest.BuildOnce(t, program, "go", "build", "-C", Root(t), "-buildvcs=false", "-o", program, "./cmd/quotaproxy")
	return program
}
