//go:build e2e

package dropin

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestRotationOnBothListenersKeepsAWatch(t *testing.T) {
	t.Parallel()
	old, next := certtest.NewCA(t), certtest.NewCA(t)
	server, caFile := old.Issue(""), writeFile(t, "")
	old.CopyTo(caFile)
	section := fmt.Sprintf("tls: {%s, client_ca_file: %q}", files(server), caFile)
	proxy := harness.StartProxy(t, rules+section+"\nadmin: {"+section+"}", harness.StartEtcd(t).URL)
	proxy.HTTP = webClient(old.ClientTLS(old.Issue("operator")))
	proxy.WaitReady()
	before := dial(t, proxy.URL, old.ClientTLS(old.Issue("a")))
	stream, _, err := before.watch("/t/a/k")
	check(t, err)

	next.Issue("").CopyTo(server.CertFile, server.KeyFile)
	next.CopyTo(caFile)

	check(t, dial(t, proxy.URL, next.ClientTLS(next.Issue("a"))).put("/t/a/k", 100))
	if events := must(stream.Recv())(t).Events; len(events) != 1 {
		t.Errorf("the watch from before got %v", events)
	}
	for who, pair := range map[string]*certtest.Pair{"the old CA's client": old.Issue("a"), "a client with no certificate": nil} {
		wantError(t, who, dial(t, proxy.URL, next.ClientTLS(pair)).get("k"), codes.Unavailable, "")
		proxy.HTTP = webClient(next.ClientTLS(pair))
		if _, err := proxy.Get("/api/v1/usage"); err == nil {
			t.Errorf("%s may read usage", who)
		}
	}
	proxy.HTTP = webClient(next.ClientTLS(next.Issue("operator")))
	if g := proxy.Usage().Group("t/a"); g.Bytes != 100 {
		t.Errorf("usage over TLS: %+v", g)
	}
}

func TestUnixSocketsOnEverySide(t *testing.T) {
	t.Parallel()
	// A socket's path must be short, and t.TempDir holds the test's name.
	dir := must(os.MkdirTemp("", "qp"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := func(name string) string { return "unix://" + filepath.Join(dir, name) }
	harness.StartEtcd(t, func(m *harness.Member) { m.Flags = []string{"--listen-client-urls=" + m.URL + "," + socket("etcd")} })
	serve := func() *harness.Process {
		p := harness.Quotaproxy(t, "serve", "--config", writeFile(t, rules),
			"--listen", socket("proxy"), "--admin-listen", socket("admin"), "--endpoints", socket("etcd")).Start()
		p.WaitLog("serving etcd clients")
		p.WaitLog("built the ledger")
		return p
	}
	serve().Kill() // which leaves its sockets behind
	proxy := serve()

	harness.Etcdctl(t, socket("proxy"), "put", "/t/a/k", padding("/t/a/k", quota)).OK()
	harness.Etcdctl(t, socket("proxy"), "put", "/t/a/more", "v").Fails(refusal)
	if out := harness.Etcdctl(t, socket("proxy"), "member", "list").OK(); !strings.Contains(out, socket("proxy")) {
		t.Errorf("the member list does not name the socket: %s", out)
	}
	etcdtest.Eventually(t, "usage", func() error {
		if out := harness.Quotaproxy(t, "usage", "--admin", socket("admin")).OK(); !strings.Contains(out, "exceeded") {
			return fmt.Errorf("got %s", out)
		}
		return nil
	})
	if code := proxy.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	if left := must(os.ReadDir(dir))(t); len(left) != 1 {
		t.Errorf("after a clean stop the directory holds %v, want only etcd's socket", left)
	}
}
