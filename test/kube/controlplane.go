//go:build e2e

// Package kube runs a real Kubernetes control plane on loopback, and tests the
// quotaproxy binary under it. The programs come from KUBEBUILDER_ASSETS or PATH;
// a test that cannot find one fails.
package kube

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// Options describes a control plane.
type Options struct {
	EtcdURL string   // --etcd-servers
	Prefix  string   // --etcd-prefix; empty is /registry
	Encrypt bool     // encrypt every resource at rest
	Flags   []string // more flags for kube-apiserver; they beat the defaults

	EtcdFlags []string // for the etcd, where a test starts one with the control plane
}

// ControlPlane is a kube-apiserver with RBAC, and optionally its controllers.
// It has no scheduler and no nodes. Its programs end with the test.
type ControlPlane struct {
	*Client // the administrator's

	URL             string
	EtcdURL         string // StartAPIServer uses what this holds then
	Kubeconfig      string // the administrator's
	ProxyKubeconfig string // of the user ProxyUser, who has no rights until given some
	// A self-signed certificate for 127.0.0.1 that the API server serves. It is its own CA bundle.
	CertFile, KeyFile string

	t         testing.TB
	dir       string
	flags     []string
	apiServer *harness.Process
}

// ProxyUser is the name that ProxyKubeconfig authenticates as.
const ProxyUser = "quotaproxy"

// Start returns a control plane whose API server is ready.
func Start(t testing.TB, o Options) *ControlPlane {
	t.Helper()
	c := New(t, o)
	c.StartAPIServer()
	return c
}

// New writes a control plane's files and starts nothing.
func New(t testing.TB, o Options) *ControlPlane {
	t.Helper()
	address := etcdtest.FreeAddr(t)
	host, port, _ := net.SplitHostPort(address)
	c := &ControlPlane{URL: "https://" + address, EtcdURL: o.EtcdURL, t: t, dir: t.TempDir()}

	certificate, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	c.CertFile, c.KeyFile = c.write("serving.crt", string(certificate)), c.write("serving.key", string(key))
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		t.Fatal(err)
	}
	signingKeyFile := c.write("accounts.key", string(signingKey))
	adminToken, proxyToken := rand.Text(), rand.Text()
	tokens := fmt.Sprintf("%s,admin,1,system:masters\n%s,%s,2\n", adminToken, proxyToken, ProxyUser)
	c.Kubeconfig, c.ProxyKubeconfig = c.KubeconfigFor(adminToken), c.KubeconfigFor(proxyToken)
	c.Client = newClient(t, c.Kubeconfig)

	c.flags = []string{
		"--etcd-prefix=" + cmp.Or(o.Prefix, "/registry"),
		"--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port,
		"--tls-cert-file=" + c.CertFile, "--tls-private-key-file=" + c.KeyFile,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--token-auth-file=" + c.write("tokens.csv", tokens), "--authorization-mode=RBAC",
		"--service-account-issuer=" + c.URL,
		"--service-account-key-file=" + signingKeyFile, "--service-account-signing-key-file=" + signingKeyFile,
	}
	if o.Encrypt {
		secret := base64.StdEncoding.EncodeToString([]byte(rand.Text()[:16]))
		c.flags = append(c.flags, "--encryption-provider-config="+c.write("encryption.yaml", `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: ["*.*"]
    providers: [{aescbc: {keys: [{name: first, secret: "`+secret+`"}]}}]
`))
	}
	c.flags = append(c.flags, o.Flags...)
	return c
}

// StartAPIServer starts kube-apiserver, for the first time or again, and waits until it is ready.
func (c *ControlPlane) StartAPIServer() {
	c.t.Helper()
	flags := append([]string{"--etcd-servers=" + c.EtcdURL}, c.flags...)
	c.apiServer = startProgram(c.t, "kube-apiserver", flags, func() error {
		if _, err := c.Get("/readyz"); err != nil {
			return err
		}
		_, err := c.Get("/api/v1/namespaces/default")
		return err
	})
}

// StopAPIServer kills kube-apiserver.
func (c *ControlPlane) StopAPIServer() {
	c.apiServer.Kill()
}

// StartControllers starts kube-controller-manager and waits until it works. It
// is slow to notice new resource types, so define them first.
func (c *ControlPlane) StartControllers() {
	c.t.Helper()
	startProgram(c.t, "kube-controller-manager", []string{
		"--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400",
		"--controllers=namespace,garbagecollector,deployment,replicaset,serviceaccount,resourcequota,job,disruption",
	}, func() error {
		_, err := c.Get("/api/v1/namespaces/default/serviceaccounts/default")
		return err
	})
}

// KubeconfigFor writes a kubeconfig for a bearer token, and returns its path.
func (c *ControlPlane) KubeconfigFor(token string) string {
	c.t.Helper()
	text, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: c.URL, CertificateAuthority: c.CertFile}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	})
	if err != nil {
		c.t.Fatal(err)
	}
	return c.write(rand.Text()+".kubeconfig", string(text))
}

// Kubectl runs kubectl as the administrator, and returns both of its outputs
// together. The error of a failed run includes them.
func (c *ControlPlane) Kubectl(stdin string, args ...string) (string, error) {
	path, err := lookUp("kubectl")
	if err != nil {
		return "", err
	}
	cmd := exec.Command(path, append([]string{
		"--kubeconfig=" + c.Kubeconfig, "--cache-dir=" + filepath.Join(c.dir, "cache"), "--request-timeout=" + etcdtest.Patience.String(),
	}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", args[0], err, out)
	}
	return string(out), err
}

func (c *ControlPlane) write(name, text string) string {
	c.t.Helper()
	path := filepath.Join(c.dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		c.t.Fatal(err)
	}
	return path
}
