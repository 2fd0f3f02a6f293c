//go:build e2e

package kube

import (
	"encoding/base64"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const (
	smallPlan  = 200 * kib
	largePlan  = 1024 * kib
	teamBudget = 240 * kib
	teamLabel  = "example.com/team"
)

// tenantsConfig names no rule under apiserver.
func (c *cluster) tenantsConfig(allTenants int64) string {
	return fmt.Sprintf(`
# So low that the runaway stops well past it, and well before the size of the file counts.
database: {mode: hard, quota: 48MiB, tight_at: 50%%}
quotas:
  - name: namespaces
    kubernetes: {per: namespace}
    mode: hard
    max_bytes: %d
    overrides: [{labels: "plan in (large, xl)", max_bytes: %d}]
  - {name: teams, kubernetes: {per: label, label: %s}, mode: hard, max_bytes: %d}
  - {name: all-tenants, kubernetes: {per: cluster, scope: namespaced, except_namespaces: "kube-*"}, mode: hard, max_bytes: %d}
apiserver:
  kubeconfig: %s
`, smallPlan, largePlan, teamLabel, teamBudget, allTenants, c.ProxyKubeconfig)
}

func (c *cluster) setCap(t *testing.T, allTenants int64) {
	t.Helper()
	c.proxy.RewriteConfig(c.servingConfig(allTenants))
	etcdtest.Eventually(t, "the cap", func() error {
		if got := readGroup(t, c.proxy, "all-tenants"); got.MaxBytes != allTenants {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
}

func (c *cluster) servingConfig(allTenants int64) string {
	return c.tenantsConfig(allTenants) +
		fmt.Sprintf("  webhook: {listen: %q, cert_file: %s, key_file: %s}\ndata_dir: %s\n", c.webhookAddress, c.CertFile, c.KeyFile, c.dataDir)
}

// TestTenants runs plans, teams and a cap on all tenants, with the rights and the
// webhook of deploy/kubeadm, and a second replica that carries no traffic.
func TestTenants(t *testing.T) {
	t.Parallel()
	const roomy = 1 << 30
	c := &cluster{
		etcd:           harness.StartEtcd(t, harness.WithFlags(fmt.Sprint("--quota-backend-bytes=", 48<<20))),
		webhookAddress: etcdtest.FreeAddr(t), dataDir: t.TempDir(), ControlPlane: New(t, Options{}),
	}
	c.proxy = harness.StartProxy(t, c.servingConfig(roomy), c.etcd.URL)
	replica := harness.StartProxy(t, c.tenantsConfig(roomy), c.etcd.URL)
	c.proxy.WaitReady()
	c.EtcdURL = c.proxy.URL
	c.StartAPIServer()
	c.proxy.WaitLog("namespaces is forbidden")
	c.install(t)
	c.StartControllers()
	awaitConnected(t, c.proxy, true)
	awaitConnected(t, replica, true)

	t.Run("limits", func(t *testing.T) {
		c.runKubelet(t)
		together(t, map[string]func(*testing.T, string){
			"plan":   func(t *testing.T, name string) { testPlans(c.namespace(t, name)) },
			"team":   func(t *testing.T, name string) { testTeam(c.namespace(t, name+"-a"), c.namespace(t, name+"-b")) },
			"events": func(t *testing.T, name string) { testEvents(c.namespace(t, name), replica) },
		})
		t.Run("cap", func(t *testing.T) { testCap(c.namespace(t, "capped")) })
	})
	c.setCap(t, roomy)
	kept := c.namespace(t, "kept")
	kept.label("plan=large", teamLabel+"=keepers")
	kept.awaitLimits(largePlan, 0)
	t.Run("brake", func(t *testing.T) { testBrakeEvents(c.namespace(t, "runaway"), c.namespace(t, "slowed")) })

	c.StopAPIServer()
	c.proxy.Stop()
	c.proxy.Restart()
	c.proxy.WaitReady()
	if own, team := kept.usage(), readGroup(t, c.proxy, "teams/keepers"); own.MaxBytes != largePlan || own.Bytes == 0 || team.Bytes != own.Bytes {
		t.Errorf("after a start with no API server: %+v in %+v", own, team)
	}
	harness.Quotaproxy(t, "verify", "--admin", c.proxy.AdminURL, "--endpoints", c.etcd.URL).OK()
}

func (c *cluster) install(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	manifests := strings.NewReplacer(
		"127.0.0.1:23792", c.webhookAddress, "CA_BUNDLE", base64.StdEncoding.EncodeToString([]byte(read(c.CertFile))),
	).Replace(read("../../deploy/kubeadm/rbac.yaml") + "---\n" + read("../../deploy/kubeadm/webhook.yaml"))
	if _, err := c.Kubectl(manifests, strings.Fields(createFromStdin)...); err != nil {
		t.Fatal(err)
	}
}

// label takes the arguments of kubectl label.
func (n *namespace) label(labels ...string) {
	n.t.Helper()
	n.kubectl("", "label --overwrite namespace "+n.name+" "+strings.Join(labels, " "), true)
}

func (n *namespace) ask(args ...string) string {
	n.t.Helper()
	out := harness.Quotaproxy(n.t, append(args, "--consistent", "--admin", n.proxy.AdminURL)...).OK()
	n.t.Logf("$ quotaproxy %s\n%s", strings.Join(args, " "), out)
	return out
}

func (n *namespace) wantMatch(text, pattern string) {
	n.t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		n.t.Errorf("no %s in:\n%s", pattern, text)
	}
}

func (n *namespace) startPod() {
	n.t.Helper()
	n.create("pods", `{metadata: {name: worker, labels: {app: worker}}, spec: {`+podSpec+`}}`)
	n.await("the pod to run", func() error {
		if phase := read[corev1.Pod](n, "pods/worker").Status.Phase; phase != corev1.PodRunning {
			return fmt.Errorf("it is %s", phase)
		}
		return nil
	})
}

// cleanUp needs the reserve for the pod's mark and its last status.
func (n *namespace) cleanUp() {
	n.t.Helper()
	n.delete("pods/worker")
	n.awaitGone(n.path("pods/worker"))
}

func testPlans(n *namespace) {
	large := bulky("configmaps", "large", 3*smallPlan)
	n.wantRefusal("a large object in the small plan", n.Create(n.path("configmaps"), large))
	relabel := func(label string, limit int64) {
		n.t.Helper()
		n.label(label)
		changed := time.Now()
		n.awaitLimits(limit, 0)
		n.t.Logf("the label took %s", time.Since(changed).Round(time.Millisecond))
	}
	relabel("plan=xl", largePlan)
	n.create("configmaps", large)
	n.create("configmaps", bulky("configmaps", "operator", 0))
	n.startPod()
	n.wantMatch(n.ask("explain", "/registry/configmaps/plan/large"), `(?s)no label example.com/team, and the label plan=xl.*namespaces/plan +hard.* 1MiB .*override`)

	relabel("plan-", smallPlan)
	n.wantRefusal("a small object after the downgrade", n.Create(n.path("configmaps"), bulky("configmaps", "extra", 2*kib)))
	operator := padding{n: n, object: "configmaps/operator"}
	if operator.exhaust(12000, 1000); operator.size < 60*kib {
		n.t.Errorf("the first third of the reserve held only %d bytes", operator.size)
	}
	relabel("plan=large", largePlan)
	relabel("plan=small", smallPlan)
	n.wantRefusal("growth after going to the large plan and back", operator.grow(2*kib))
	n.cleanUp()
}

func testTeam(a, b *namespace) {
	const team = "teams/payments"
	for _, n := range []*namespace{a, b} {
		n.create("configmaps", bulky("configmaps", "of-"+n.name, 100*kib))
		n.startPod()
		n.label(teamLabel + "=payments")
	}
	awaitBudget := func(want int64) {
		a.t.Helper()
		a.await("the team's budget", func() error {
			if got := readGroup(a.t, a.proxy, team); got.Bytes != a.usage().Bytes+b.usage().Bytes || got.MaxBytes != want {
				return fmt.Errorf("%+v", got)
			}
			return nil
		})
	}
	awaitBudget(teamBudget)
	a.wantMatch(a.ask("usage", team), `(?s)NAMESPACE.*team-[ab] +10\d.*team-[ab] +10\d.*RESOURCE.*configmaps`)

	a.fill(teamBudget - b.usage().Bytes)
	for n, other := range map[*namespace]*namespace{a: b, b: a} {
		n.kubectl(bulky("configmaps", "extra", 8*kib), createFromStdin, false, "(Forbidden)", refusal+" for "+team)
		n.warnings("EtcdQuotaNearLimit", team)
		if out := n.warnings("EtcdQuotaExceeded", team); !strings.Contains(out, "configmaps/of-"+n.name) || strings.Contains(out, other.name) {
			n.t.Error("the Events do not name this namespace's objects alone")
		}
	}
	a.cleanUp()
	b.cleanUp()

	harness.Quotaproxy(a.t, "quota", "set", team, "--max-bytes", "300KiB", "--endpoints", a.etcd.URL).OK()
	awaitBudget(300 * kib)
	b.create("configmaps", bulky("configmaps", "extra", 8*kib))
}

func testCap(n *namespace) {
	n.create("configmaps", bulky("configmaps", "first", 50*kib))
	n.startPod()
	n.setCap(n.t, readGroup(n.t, n.proxy, "all-tenants").Bytes)
	n.kubectl(bulky("configmaps", "extra", 8*kib), createFromStdin, false, refusal+" for all-tenants")
	n.must(n.Create("/api/v1/namespaces/kube-system/configmaps", bulky("configmaps", "system", 500*kib)))
	n.must(n.Create("/api/v1/nodes", "metadata: {name: joining, annotations: {a: "+strings.Repeat("x", 20*kib)+"}}"))
	n.must(n.Create("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", "metadata: {name: joining}"))
	// The Event is itself a write to the full group.
	n.wantMatch(n.warnings("EtcdQuotaExceeded", "all-tenants"), `namespace: configmaps/first \(50.*, pods/worker .*, serviceaccounts/default`)
	n.cleanUp()
}
