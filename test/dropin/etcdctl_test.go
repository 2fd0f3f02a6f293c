//go:build e2e

package dropin

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
	"github.com/quotaproxy/quotaproxy/test/history"
)

// shell runs etcdctl against a proxy.
type shell struct {
	*testing.T
	etcd  *harness.Member
	proxy *harness.Proxy
}

func (s shell) etcdctl(args ...string) *harness.Command {
	return harness.Etcdctl(s.T, s.proxy.URL, args...)
}

// want runs a command that must succeed and print text.
func (s shell) want(text string, args ...string) string {
	s.Helper()
	r := s.etcdctl(args...).Run()
	if r.Code != 0 || !strings.Contains(r.Stdout+r.Stderr, text) {
		s.Fatalf("etcdctl %s: got %+v, want %q", args, r, text)
	}
	return r.Stdout
}

func (s shell) awaitKeys(prefix string, want int64) {
	s.Helper()
	etcdtest.Eventually(s.T, "keys under "+prefix, func() error {
		if history.Scan(s.T, s.etcd.Client, prefix).Keys != want {
			return errors.New("not yet")
		}
		return nil
	})
}

func TestEtcdctl(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t)
	proxy := harness.StartProxy(t, rules+ownLogin(t, "root"), etcd.URL)
	proxy.WaitReady()
	run := func(name string, test func(shell)) { t.Run(name, func(t *testing.T) { test(shell{t, etcd, proxy}) }) }

	run("put and get", func(s shell) {
		s.want("OK", "put", "/t/a/k", "hello")
		s.want("/t/a/k\nhello\n", "get", "/t/", "--prefix")
		s.want("OK", "put", "/t/full/k", padding("/t/full/k", quota))
		s.etcdctl("put", "/t/full/more", "v").Fails(refusal)
	})
	run("txn", func(s shell) {
		txn := func(compare string) *harness.Command {
			c := s.etcdctl("txn")
			c.Stdin = compare + "\n\nput /t/full/more v\n\nput /t/a/else v\n\n"
			return c
		}
		txn(`value("/t/a/k") = "hello"`).Fails(refusal)
		if out := txn(`value("/t/a/k") = "other"`).OK(); !strings.HasPrefix(out, "FAILURE") {
			s.Errorf("a failed compare reads %q", out)
		}
		s.want("/t/a/else\nv\n", "get", "/t/a/else")
	})
	run("watch", func(s shell) {
		watch := s.etcdctl("watch", "/t/a/k", "--rev=1").Start()
		watch.WaitLog("PUT\n/t/a/k\nhello")
		s.want("1", "del", "/t/a/k")
		watch.WaitLog("DELETE\n/t/a/k")
	})
	run("lease", func(s shell) {
		id := strings.Fields(s.want("granted", "lease", "grant", "600"))[1]
		s.want("OK", "put", "/t/leased/k", "v", "--lease="+id)
		s.want("keepalived with TTL(600)", "lease", "keep-alive", "--once", id)
		s.want("[/t/leased/k]", "lease", "timetolive", "--keys", id)
		s.want(id, "lease", "list")
		s.want("revoked", "lease", "revoke", id)
		if g := proxy.Usage().Group("t/leased"); g.Keys != 0 {
			s.Errorf("after the revoke: %+v", g)
		}
	})
	for command, proposal := range map[string][]string{"lock": nil, "elect": {"me"}} {
		run(command, func(s shell) {
			name := "/t/a/" + command
			args := append([]string{command, name}, proposal...)
			first := s.etcdctl(args...).Start()
			first.WaitLog(name + "/")
			second := s.etcdctl(args...).Start()
			s.awaitKeys(name+"/", 2)
			if out := second.Logs(); strings.Contains(out, name) {
				s.Errorf("the second did not wait: %s", out)
			}
			first.Stop()
			second.WaitLog(name + "/")
			second.Stop()
			s.awaitKeys(name+"/", 0)
			s.etcdctl(append([]string{command, "/t/full/" + command}, proposal...)...).Fails(refusal)
		})
	}
	run("compaction", func(s shell) {
		s.want("compacted revision 3", "compaction", "3", "--physical")
		s.etcdctl("get", "/t/a/k", "--rev=2").Fails("required revision has been compacted")
	})
	run("snapshot save", func(s shell) {
		file := filepath.Join(s.TempDir(), "snapshot.db")
		s.want("Snapshot saved", "snapshot", "save", file)
		// A restore checks the hash.
		harness.Etcdutl(s.T, "snapshot", "restore", file, "--data-dir", filepath.Join(s.TempDir(), "data")).OK()
	})
	run("endpoint health", func(s shell) {
		s.want(proxy.URL+" is healthy", "endpoint", "health", "--cluster")
		s.want(harness.EtcdVersion()+".", "endpoint", "status")
	})
	run("member list", func(s shell) {
		if out := s.want(etcd.PeerURL+", "+proxy.URL, "member", "list"); strings.Contains(out, etcd.URL) {
			s.Errorf("the list names etcd's own URL: %s", out)
		}
	})
	run("auth", func(s shell) {
		root, a := "--user=root:"+password, "--user=a:"+password
		s.want("created", "user", "add", "root:"+password)
		s.want("Authentication Enabled", "auth", "enable")
		s.want("true", root, "auth", "status")
		s.want("created", root, "user", "add", "a:"+password)
		s.want("created", root, "role", "add", "a")
		s.want("updated", root, "role", "grant-permission", "a", "readwrite", "/t/a/", "--prefix")
		s.want("granted", root, "user", "grant-role", "a", "a")
		s.want("OK", a, "put", "/t/a/k", "v")
		s.etcdctl(a, "put", "/t/a/k", padding("", quota)).Fails(refusal)
		s.etcdctl(a, "put", "/t/full/more", "v").Fails(denial)
		s.etcdctl("--user=a:wrong", "get", "/t/a/k").Fails("authentication failed")
		wantExact(s.T, proxy, harness.Client(s.T, clientv3.Config{Endpoints: []string{etcd.URL}, Username: "root", Password: password}), "a")
		s.want("Authentication Disabled", root, "auth", "disable")
		s.want("1", "del", "/t/a/k")
		wantExact(s.T, proxy, etcd.Client, "a")
	})
}
