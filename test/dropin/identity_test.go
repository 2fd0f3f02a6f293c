//go:build e2e

package dropin

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// secured is an etcd with auth that demands certificates, and a proxy whose
// clients have a CA that etcd does not trust.
type secured struct {
	t                *testing.T
	etcdCA, clientCA *certtest.CA
	certsDir         string
	root             *clientv3.Client
	proxy            *harness.Proxy
}

func startSecured(t *testing.T, identity string) *secured {
	s := &secured{t: t, etcdCA: certtest.NewCA(t), clientCA: certtest.NewCA(t), certsDir: t.TempDir()}
	etcd := harness.StartEtcd(t, harness.WithClientCertAuth(s.etcdCA))
	s.root = enableAuth(t, etcd)
	switch identity {
	case "none":
		identity += ", " + files(s.etcdCA.Issue(""))
	case "client":
		identity += fmt.Sprintf(", certs_dir: %q", s.certsDir)
		s.addPair("a")
		s.addPair("b")
	}
	s.proxy = harness.StartProxy(t, rules+fmt.Sprintf(`
tls: {%s, client_ca_file: %q}
etcd:
  tls: {%s, ca_file: %q}
  forward: {identity: %s}
`, files(s.clientCA.Issue("")), s.clientCA.File, files(s.etcdCA.Issue("quotaproxy")), s.etcdCA.File, identity), etcd.URL)
	s.proxy.WaitReady()
	return s
}

func (s *secured) addPair(name string) {
	s.etcdCA.Issue(name).CopyTo(filepath.Join(s.certsDir, name+".crt"), filepath.Join(s.certsDir, name+".key"))
}

// as returns a caller whose certificate has this CN.
func (s *secured) as(commonName string) caller {
	return dial(s.t, s.proxy.URL, s.clientCA.ClientTLS(s.clientCA.Issue(commonName)))
}

// wantTenantsApart holds a to its quota and b out of a's keys, over both protocols.
func wantTenantsApart(t *testing.T, a, b caller) {
	t.Helper()
	wantDenied := func(when string) {
		t.Helper()
		for _, size := range []int{10, quota, 100 * quota} {
			what := fmt.Sprintf("b's %d bytes in a's %s group", size, when)
			wantError(t, what, b.put("/t/a/b", size), codes.PermissionDenied, denial)
			wantError(t, what+" as JSON", b.post("kv/put", putOf("/t/a/b", size)), codes.PermissionDenied, denial)
		}
	}
	wantDenied("empty")
	check(t, a.put("/t/a/1", quota/2), a.post("kv/put", putOf("/t/a/2", quota/2)), a.get("/t/a/1"))
	wantError(t, "a's byte too many", a.put("/t/a/1", quota/2+1), codes.ResourceExhausted, refusal+" for t/a")
	wantError(t, "a's byte too many as JSON", a.post("kv/put", putOf("/t/a/1", quota/2+1)), codes.ResourceExhausted, refusal+" for t/a")
	wantDenied("full")
	wantError(t, "b's get", b.get("/t/a/1"), codes.PermissionDenied, denial)
	wantError(t, "b's delete", b.delete("/t/a/1"), codes.PermissionDenied, denial)
	if _, first, err := b.watch("/t/a/1"); err != nil || !first.Canceled {
		t.Errorf("b's watch: got %v, %v, want it canceled", first, err)
	}
	check(t, b.put("/t/b/1", quota), a.delete("/t/a/1"), a.put("/t/a/3", quota/2))
}

// wantNothing requires that c can neither read nor write, nor see a figure.
func wantNothing(t *testing.T, who string, c caller, code codes.Code, text string) {
	t.Helper()
	wantError(t, who+" reading", c.get("/t/a/2"), code, text)
	wantError(t, who+" reading JSON", c.post("kv/range", &pb.RangeRequest{Key: []byte("/t/a/2")}), code, text)
	wantError(t, who+" writing to a full group", c.put("/t/a/new", 10), code, text)
	wantError(t, who+" writing JSON", c.post("kv/put", putOf("/t/c/new", 10)), code, text)
	if _, first, err := c.watch("/t/a/2"); err == nil && !first.Canceled {
		t.Errorf("%s may watch", who)
	}
}

func startWithPasswords(t *testing.T) (proxy *harness.Proxy, root *clientv3.Client) {
	etcd := harness.StartEtcd(t)
	root = enableAuth(t, etcd)
	proxy = harness.StartProxy(t, rules+ownLogin(t, "quotaproxy"), etcd.URL)
	proxy.WaitReady()
	return proxy, root
}

func ownLogin(t *testing.T, user string) string {
	return fmt.Sprintf("etcd: {username: %s, password_file: %q}\n", user, writeFile(t, password+"\n"))
}

func TestTenantsByToken(t *testing.T) {
	t.Parallel()
	proxy, root := startWithPasswords(t)
	nobody := dial(t, proxy.URL, nil)
	a := nobody.login("a")
	wantTenantsApart(t, a, nobody.login("b"))
	wantNothing(t, "a caller with no token", nobody, codes.InvalidArgument, "etcdserver: user name is empty")
	wantExact(t, proxy, root, "a")
	if logs := proxy.Logs(); strings.Contains(logs, a.token) || strings.Contains(logs, password) {
		t.Error("the log holds a token or a password")
	}
}

func TestIdentityNoneLendsNothing(t *testing.T) {
	t.Parallel()
	s := startSecured(t, "none")
	wantTenantsApart(t, s.as("x").login("a"), s.as("a").login("b"))
	// The proxy's own certificate could read these keys.
	wantNothing(t, "a certificate with no token", s.as("root"), codes.PermissionDenied, denial)
	wantExact(t, s.proxy, s.root, "a")
}

func TestIdentitySharedLendsTheProxysRights(t *testing.T) {
	t.Parallel()
	s := startSecured(t, "shared")
	wantError(t, "the CN root", s.as("root").put("/t/a/1", 10), codes.PermissionDenied, denial)
	must(s.root.UserGrantRole(patient(t), "quotaproxy", "a"))(t)
	// With no token a caller is the proxy, which now has a's rights; a token wins.
	wantTenantsApart(t, s.as("anyone"), s.as("anyone").login("b"))
	wantNothing(t, "a caller with no certificate", dial(t, s.proxy.URL, s.clientCA.ClientTLS(nil)), codes.Unavailable, "")
	wantExact(t, s.proxy, s.root, "a")
}

func TestIdentityClientIsEachCallersOwn(t *testing.T) {
	t.Parallel()
	s := startSecured(t, "client")
	wantTenantsApart(t, s.as("a"), s.as("b"))
	wantExact(t, s.proxy, s.root, "a")
	if top, err := s.proxy.Get("/api/v1/top?consistent=true"); err != nil || !strings.Contains(top, `"address":"127.0.0.1","certificate":"a"`) {
		t.Errorf("top does not name the writer by its certificate: %s, %v", top, err)
	}

	const unknown = "quotaproxy: no etcd identity"
	for _, name := range []string{"", "stranger", "root", "quotaproxy", "./a"} {
		wantNothing(t, fmt.Sprintf("the CN %q", name), s.as(name), codes.PermissionDenied, unknown)
	}
	wantNothing(t, "another CA's a", dial(t, s.proxy.URL, s.clientCA.ClientTLS(s.etcdCA.Issue("a"))), codes.Unavailable, "")

	c := s.as("c")
	wantError(t, "c before it has a pair", c.put("/t/c/1", 10), codes.PermissionDenied, unknown)
	s.addPair("c")
	check(t, c.put("/t/c/1", quota))
	wantError(t, "c at its quota", c.put("/t/c/2", 10), codes.ResourceExhausted, refusal)
	wantError(t, "c on a's key", c.get("/t/a/2"), codes.PermissionDenied, denial)

	stream, _, err := c.watch("/t/c/1")
	check(t, err, os.Remove(filepath.Join(s.certsDir, "c.key")))
	wantError(t, "c's watch once its pair is gone", errOf(stream.Recv()), codes.Unavailable, "quotaproxy: ")
	wantError(t, "c once its pair is gone", c.get("/t/c/1"), codes.PermissionDenied, unknown)
}

func TestDeniedWritesTakeNoRoom(t *testing.T) {
	t.Parallel()
	proxy, root := startWithPasswords(t)
	a, b := dial(t, proxy.URL, nil).login("a"), dial(t, proxy.URL, nil).login("b")
	var (
		writers sync.WaitGroup
		denied  atomic.Int64
		done    atomic.Bool
	)
	defer writers.Wait()
	defer done.Store(true)
	for w := range 16 {
		writers.Go(func() {
			for i := 0; i < 10_000 && !done.Load(); i++ {
				if err := b.put(fmt.Sprintf("/t/a/%d-%d", w, i), quota/4); status.Convert(err).Message() != denial {
					t.Errorf("b: %v", err)
					return
				}
				denied.Add(1)
			}
		})
	}
	etcdtest.Eventually(t, "b to be busy", func() error {
		if n := denied.Load(); n < 50 {
			return fmt.Errorf("%d writes so far", n)
		}
		return nil
	})
	for range 20 {
		check(t, a.put("/t/a/all", quota), a.delete("/t/a/all"))
	}
	wantExact(t, proxy, root, "a")
}

func TestStartUpStopsUntilAnIdentityIsChosen(t *testing.T) {
	t.Parallel()
	ca := certtest.NewCA(t)
	own := files(ca.Issue("quotaproxy"))
	for forward, cause := range map[string][]string{
		"":                       {"etcd.forward.identity", "none ", "shared ", "client "},
		"identity: shared":       {"tls.client_ca_file"},
		"identity: none, " + own: {`has the CN "quotaproxy"`},
	} {
		file := writeFile(t, fmt.Sprintf("etcd: {tls: {%s}, forward: {%s}}", own, forward))
		result := harness.Quotaproxy(t, "serve", "--config", file, "--endpoints", "https://"+etcdtest.FreeAddr(t),
			"--listen", etcdtest.FreeAddr(t), "--admin-listen", etcdtest.FreeAddr(t)).Run()
		for _, text := range cause {
			if result.Code != 1 || !strings.Contains(result.Stderr, text) {
				t.Errorf("forward: {%s}: got %+v, want exit code 1 and %q", forward, result, text)
			}
		}
	}
}
