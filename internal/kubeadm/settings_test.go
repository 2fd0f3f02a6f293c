package kubeadm

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/config"
)

const someAPIServer = `
spec:
  containers:
  - command: [kube-apiserver, --etcd-prefix=/c1/, "--etcd-servers=SERVERS", --etcd-cafile=CA, --etcd-certfile=/pki/a.crt, --etcd-keyfile=/pki/a.key]
`

func complete(t *testing.T, servers, ca, path string) (*installation, string) {
	t.Helper()
	d, err := parseDocument([]byte(strings.NewReplacer("SERVERS", servers, "CA", ca).Replace(someAPIServer)))
	if err != nil {
		t.Fatal(err)
	}
	m := manifest{document: d}
	in := &installation{Node: Node{Root: t.TempDir()}, plan: new(Plan), apiServer: m, direct: m.route()}
	text, err := in.completeSettings(path)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return in, string(text)
}

func TestWithNoFileTheRulesOnlyWarn(t *testing.T) {
	in, _ := complete(t, "https://a:2379", "/pki/ca.crt", "")
	if len(in.config.Quotas) != 2 || !in.limitsNamespaces(in.config.Quotas[0]) || in.config.Quotas[0].Kubernetes.Prefix[0] != "/c1" {
		t.Fatalf("the rules are %+v", in.config.Quotas)
	}
	for _, rule := range in.config.Rules() {
		if rule.AnyHard() {
			t.Errorf("%s is hard", rule.Name)
		}
	}
	if in.config.APIServer != nil || !strings.Contains(strings.Join(in.plan.Notes, ""), "no kubeconfig can be signed") {
		t.Errorf("without the CA's key, apiserver is %+v and the notes are %q", in.config.APIServer, in.plan.Notes)
	}
}

func TestNoFileLeadsToAnotherEtcd(t *testing.T) {
	examples, _ := filepath.Glob("../../config/examples/*.yaml")
	if len(examples) < 4 {
		t.Fatalf("found only %v", examples)
	}
	for _, path := range examples {
		in, _ := complete(t, "https://a:2379,https://b:2379", "/pki/ca.crt", path)
		c := in.config
		if !slices.Equal(c.Etcd.Endpoints, []string{"https://a:2379", "https://b:2379"}) || c.Etcd.TLS.CertFile != "/pki/a.crt" || c.Etcd.Username != "" ||
			c.TLS != (config.ServerTLS{CertFile: in.path(ownCertFile), KeyFile: in.path(ownKeyFile), ClientCAFile: "/pki/ca.crt"}) || !isTCP(c.Listen) {
			t.Errorf("%s gives listen %s, etcd %+v and tls %+v", path, c.Listen, c.Etcd, c.TLS)
		}
	}
}

func TestAFileThatFitsIsInstalledAsItIs(t *testing.T) {
	const path = "../../deploy/kubeadm/quotaproxy.yaml"
	want, _ := os.ReadFile(path)
	if _, got := complete(t, "https://127.0.0.1:2379", "/pki/ca.crt", path); got != string(want) {
		t.Errorf("it became\n%s", got)
	}
}

func TestAnEtcdWithoutTLSGetsAProxyWithout(t *testing.T) {
	in, _ := complete(t, "http://a:2379", "", "../../config/examples/kubernetes.yaml")
	if c := in.config; c.TLS.CertFile != "" || c.Etcd.TLS.CertFile != "" || c.Etcd.Endpoints[0] != "http://a:2379" {
		t.Errorf("etcd is %+v and tls %+v", c.Etcd, c.TLS)
	}
}
