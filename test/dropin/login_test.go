//go:build e2e

package dropin

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestAccountingOutlivesItsToken(t *testing.T) {
	t.Parallel()
	// A simple token would not do: each use renews it.
	etcd := harness.StartEtcd(t, harness.WithFlags("--auth-token=jwt,sign-method=HS256,ttl=3s,priv-key="+writeFile(t, "a key for signing tokens")))
	root := enableAuth(t, etcd)
	link := etcdtest.NewLink(t, etcd.URL)
	proxy := harness.StartProxy(t, rules+ownLogin(t, "quotaproxy"), link.URL)
	proxy.WaitReady()

	// A watch outlives its token, so make the proxy need a new one.
	link.Cut()
	later := dial(t, etcd.URL, nil).login("a")
	etcdtest.Eventually(t, "a token younger than the proxy's to expire", func() error {
		if later.get("/t/a/k") == nil {
			return errors.New("it is still good")
		}
		return nil
	})
	must(root.Put(patient(t), "/t/a/k", padding("/t/a/k", quota)))(t)
	link.Resume()

	wantExact(t, proxy, root, "a")
	harness.Etcdctl(t, proxy.URL, "--user=a:"+password, "put", "/t/a/more", "v").Fails(refusal)
}

func TestMissingPermissionIsMendedByTheLoggedCommands(t *testing.T) {
	t.Parallel()
	for _, by := range []string{"password", "certificate"} {
		t.Run(by, func(t *testing.T) {
			t.Parallel()
			ctx, ca := patient(t), certtest.NewCA(t)
			etcd := harness.StartEtcd(t, harness.WithClientCertAuth(ca))
			root := enableAuth(t, etcd)
			check(t, errOf(root.RoleDelete(ctx, "quotaproxy")), errOf(root.UserAdd(ctx, "counter", password)),
				errOf(root.Put(ctx, "/t/a/k", padding("/t/a/k", quota))))
			nameless := files(ca.Issue(""))
			own := fmt.Sprintf("tls: {%s, ca_file: %q}", files(ca.Issue("counter")), ca.File)
			if by == "password" {
				own = fmt.Sprintf("tls: {%s, ca_file: %q}, username: counter, password_file: %q", nameless, ca.File, writeFile(t, password))
			}
			// A proxy often starts before etcd, so this is not the first thing to go wrong.
			link := etcdtest.NewLink(t, etcd.URL)
			link.Cut()
			proxy := harness.StartProxy(t, rules+fmt.Sprintf("etcd: {%s, forward: {identity: none, %s}}", own, nameless), link.URL)
			proxy.WaitLog("waiting for etcd")
			link.Resume()

			proxy.WaitLog("etcdctl role grant-permission")
			b := dial(t, proxy.URL, nil).login("b")
			check(t, b.put("/t/b/meanwhile", 20))
			if _, err := proxy.Get("/readyz"); err == nil {
				t.Error("ready with no ledger")
			}
			admin := ca.Issue("root")
			for _, command := range regexp.MustCompile(`etcdctl ([^;"]+)`).FindAllStringSubmatch(proxy.Logs(), 3) {
				args := []string{"--cacert=" + ca.File, "--cert=" + admin.CertFile, "--key=" + admin.KeyFile}
				for word := range strings.FieldsSeq(command[1]) {
					args = append(args, strings.Trim(word, "'"))
				}
				harness.Etcdctl(t, etcd.URL, args...).OK()
			}
			proxy.WaitReady()
			wantExact(t, proxy, root, "a")
			wantError(t, "a put", dial(t, proxy.URL, nil).login("a").put("/t/a/more", 10), codes.ResourceExhausted, refusal)
		})
	}
}
