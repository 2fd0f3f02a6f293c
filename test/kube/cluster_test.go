//go:build e2e

package kube

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const (
	ruleLimit = 2 << 20 // of a namespace with no override
	quotaCap  = 4 << 20
)

// cluster is a control plane on a proxy that uses all it offers Kubernetes.
type cluster struct {
	*ControlPlane
	etcd      *harness.Member
	proxy     *harness.Proxy
	encrypted bool

	webhookAddress, dataDir string

	mu        sync.Mutex        // guards overrides and the proxy's file
	overrides map[string]string // settings, by namespace
}

// startCluster starts the proxy first: before the API server, and before it has any rights there.
func startCluster(t *testing.T, o Options) *cluster {
	t.Helper()
	c := &cluster{
		etcd: harness.StartEtcd(t, harness.WithFlags(o.EtcdFlags...)), encrypted: o.Encrypt,
		webhookAddress: etcdtest.FreeAddr(t), dataDir: t.TempDir(), overrides: map[string]string{},
	}
	c.ControlPlane = New(t, o)
	c.proxy = harness.StartProxy(t, c.config(), c.etcd.URL)
	c.proxy.WaitReady()
	c.EtcdURL = c.proxy.URL
	c.StartAPIServer()

	bundle, err := os.ReadFile(c.CertFile)
	if err != nil {
		t.Fatal(err)
	}
	for path, manifest := range map[string]string{
		"rbac.authorization.k8s.io/v1/clusterroles": `
metadata: {name: quotaproxy}
rules:
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}`,

		"rbac.authorization.k8s.io/v1/clusterrolebindings": `
metadata: {name: quotaproxy}
roleRef: {kind: ClusterRole, name: quotaproxy}
subjects: [{kind: User, name: ` + ProxyUser + `}]`,

		"apiextensions.k8s.io/v1/customresourcedefinitions": `
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`,

		// It sees far more than it needs to, to show that it denies none of that.
		"admissionregistration.k8s.io/v1/validatingwebhookconfigurations": `
metadata: {name: quotaproxy}
webhooks:
  - name: etcd.quotaproxy.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    clientConfig: {url: "https://` + c.webhookAddress + `/validate", caBundle: ` + base64.StdEncoding.EncodeToString(bundle) + `}
    objectSelector: {matchExpressions: [{key: review, operator: DoesNotExist}]}
    rules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: ["*"]}]`,
	} {
		if err := c.Create("/apis/"+path, manifest); err != nil {
			t.Fatal(err)
		}
	}
	etcdtest.Eventually(t, "the custom resource", func() error {
		_, err := c.Get("/apis/example.com/v1/widgets")
		return err
	})
	awaitConnected(t, c.proxy, true)
	return c
}

func (c *cluster) config() string {
	var overrides []string
	for _, name := range slices.Sorted(maps.Keys(c.overrides)) {
		overrides = append(overrides, fmt.Sprintf("{match: %s, %s}", name, c.overrides[name]))
	}
	return fmt.Sprintf(`
data_dir: %s
quotas:
  - name: namespaces
    kubernetes: {prefix: /registry}
    mode: hard
    max_bytes: %d
    overrides: [%s]
apiserver:
  rule: namespaces
  kubeconfig: %s
  max_bytes: %d
  webhook: {listen: %q, cert_file: %s, key_file: %s}
`, c.dataDir, ruleLimit, strings.Join(overrides, ", "), c.ProxyKubeconfig, quotaCap, c.webhookAddress, c.CertFile, c.KeyFile)
}

// startReplica adds a proxy that carries no traffic, but writes the status of ResourceQuotas too.
func (c *cluster) startReplica(t *testing.T) {
	t.Helper()
	kubeconfig := c.ProxyKubeconfig + ".late"
	replica := harness.StartProxy(t, `
quotas: [{name: namespaces, kubernetes: {prefix: /registry}}]
apiserver: {rule: namespaces, kubeconfig: `+kubeconfig+`}`, c.etcd.URL)
	replica.WaitReady()
	replica.WaitLog("cannot watch ResourceQuotas")
	if err := os.Link(c.ProxyKubeconfig, kubeconfig); err != nil {
		t.Fatal(err)
	}
	awaitConnected(t, replica, true)
}

func awaitConnected(t *testing.T, proxy *harness.Proxy, want bool) {
	t.Helper()
	etcdtest.Eventually(t, "the proxy's connection to the API server to change", func() error {
		if value, found := proxy.Metric("quotaproxy_apiserver_connected", nil); !found || (value == 1) != want {
			return fmt.Errorf("the metric is %v (exported: %v)", value, found)
		}
		return nil
	})
}

// setLimit gives the namespace an override in the proxy's file, and waits for the reload.
func (n *namespace) setLimit(mode string, bytes int64) {
	n.t.Helper()
	n.mu.Lock()
	n.overrides[n.name] = fmt.Sprintf("mode: %s, max_bytes: %d", mode, bytes)
	n.proxy.RewriteConfig(n.config())
	n.proxy.Signal(syscall.SIGHUP)
	n.mu.Unlock()
	n.await("the new limit", func() error {
		if got := n.usage(); got.Mode != mode || got.MaxBytes != bytes {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
}

// group is a group's usage. A limit that is not set reads as 0.
type group struct {
	Name, Mode  string
	Bytes, Keys int64
	MaxBytes    int64 `json:"max_bytes"`
	MaxKeys     int64 `json:"max_keys"`
	ReserveUsed int64 `json:"reserve_used_bytes"`
	Rejected    int64
}

// readGroup may be called from any subtest, unlike Proxy.Usage.
func readGroup(t *testing.T, proxy *harness.Proxy, name string) group {
	t.Helper()
	var usage struct{ Groups []group }
	etcdtest.Eventually(t, "usage", func() error {
		body, err := proxy.Get("/api/v1/usage?consistent=true")
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(body), &usage)
	})
	for _, g := range usage.Groups {
		if g.Name == name {
			return g
		}
	}
	return group{}
}
