//go:build e2e

package patroni

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const nodeConfig = `
scope: db
name: %[1]s
etcd3: {hosts: "%[2]s"}
restapi: {listen: "%[3]s", connect_address: "%[3]s"}
watchdog: {mode: "off"}
bootstrap:
  dcs: {ttl: 12, loop_wait: 1, retry_timeout: 5}
  initdb: [no-sync, no-locale, auth: trust]
postgresql:
  listen: "%[4]s"
  connect_address: "%[4]s"
  bin_dir: %[5]s
  data_dir: %[6]s/data
  pgpass: %[6]s/pgpass
  authentication: {superuser: {username: postgres}, replication: {username: replicator}}
  basebackup: [no-sync, checkpoint: fast]
  parameters: {unix_socket_directories: "", fsync: "off", shared_buffers: 8MB}
`

// node is one Patroni and the PostgreSQL that it runs.
type node struct {
	*harness.Process
	t                       *testing.T
	name, dir, bin, api, db string
}

func startNode(t *testing.T, name, etcdURL string) *node {
	t.Helper()
	// Debian keeps PostgreSQL's server programs off the PATH.
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if _, err := exec.LookPath("patroni"); err != nil || len(servers) == 0 {
		t.Fatal("this test needs Debian's packages patroni, python3-etcd and postgresql")
	}
	// Not t.TempDir, whose parent no other user may enter.
	dir, err := os.MkdirTemp("", "patroni") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	n := &node{t: t, name: name, dir: dir, bin: filepath.Dir(servers[0]), api: etcdtest.FreeAddr(t), db: etcdtest.FreeAddr(t)}
	t.Cleanup(func() {
		n.crash()
		_ = os.RemoveAll(dir)
	})
	config := fmt.Appendf(nil, nodeConfig, name, strings.TrimPrefix(etcdURL, "http://"), n.api, n.db, n.bin, dir)
	if err := os.WriteFile(filepath.Join(dir, "patroni.yaml"), config, 0o600); err != nil {
		t.Fatal(err)
	}
	if os.Geteuid() == 0 {
		harness.NewCommand(t, "chown", "-R", "postgres:", dir).OK()
	}
	n.start()
	return n
}

// command prepares a program to run in the node's directory. PostgreSQL refuses to run as root.
func (n *node) command(args ...string) *harness.Command {
	args = append([]string{"env", "--chdir", n.dir}, args...)
	if os.Geteuid() == 0 {
		args = append([]string{"setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", "--pdeathsig=keep"}, args...)
	}
	return harness.NewCommand(n.t, args[0], args[1:]...)
}

func (n *node) start() { n.Process = n.command("patroni", "patroni.yaml").Start() }

// crash ends the node with no word to etcd, so its keys last as long as their lease.
func (n *node) crash() {
	if n.Process != nil {
		n.Kill()
	}
	n.command(filepath.Join(n.bin, "pg_ctl"), "stop", "--mode=immediate", "--pgdata=data").Run() // it may have stopped already
}

// awaitRole waits until Patroni's health check for "primary" or "replica" passes.
func (n *node) awaitRole(role string) {
	n.t.Helper()
	client := http.Client{Timeout: etcdtest.Patience}
	etcdtest.Eventually(n.t, n.name+" to be a "+role, func() error {
		response, err := client.Get("http://" + n.api + "/" + role)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", response.Status, body)
		}
		return nil
	})
}

// awaitSQL waits until a statement succeeds and prints want.
func (n *node) awaitSQL(statement, want string) {
	n.t.Helper()
	host, port, _ := net.SplitHostPort(n.db)
	etcdtest.Eventually(n.t, n.name+" to run "+statement, func() error {
		result := n.command(filepath.Join(n.bin, "psql"), "-XAt", "-h", host, "-p", port, "-U", "postgres", "-c", statement).Run()
		if result.Code != 0 || strings.TrimSpace(result.Stdout) != want {
			return fmt.Errorf("got %q, %s", result.Stdout, result.Stderr)
		}
		return nil
	})
}
