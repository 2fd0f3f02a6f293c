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
  - command: [kube-apiserver, --etcd-prefix=PREFIX, "--etcd-servers=SERVERS", --etcd-cafile=CA, --etcd-certfile=/pki/a.crt, --etcd-keyfile=/pki/a.key]
`

func newInstallation(t *testing.T, servers, ca, prefix string) *installation {
	t.Helper()
	d, err := parseDocument([]byte(strings.NewReplacer("SERVERS", servers, "CA", ca, "PREFIX", prefix).Replace(someAPIServer)))
	if err != nil {
		t.Fatal(err)
	}
	m := manifest{document: d}
	return &installation{Node: Node{Root: t.TempDir()}, plan: new(Plan), apiServer: m, direct: m.route()}
}

func complete(t *testing.T, in *installation, path string) string {
	t.Helper()
	text, err := in.completeSettings(path)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return string(text)
}

func save(t *testing.T, path, text string) string {
	t.Helper()
	if err := (file{path, []byte(text), 0o600}).write(); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestWithNoFileTheRulesOnlyWarn(t *testing.T) {
	in := newInstallation(t, "https://a:2379", "/pki/ca.crt", "/c1/")
	complete(t, in, "")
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
		in := newInstallation(t, "https://a:2379,https://b:2379", "/pki/ca.crt", "/registry")
		complete(t, in, path)
		c := in.config
		if !slices.Equal(c.Etcd.Endpoints, []string{"https://a:2379", "https://b:2379"}) || c.Etcd.TLS.CertFile != "/pki/a.crt" || c.Etcd.Username != "" ||
			c.TLS != (config.ServerTLS{CertFile: in.path(ownCertFile), KeyFile: in.path(ownKeyFile), ClientCAFile: "/pki/ca.crt"}) || !isLoopback(c.Listen) {
			t.Errorf("%s gives listen %s, etcd %+v and tls %+v", path, c.Listen, c.Etcd, c.TLS)
		}
	}
}

func TestAFileThatFitsIsInstalledAsItIs(t *testing.T) {
	const path = "../../deploy/kubeadm/quotaproxy.yaml"
	want, _ := os.ReadFile(path)
	in := newInstallation(t, "https://127.0.0.1:2379", "/pki/ca.crt", "/registry")
	if got := complete(t, in, path); got != string(want) {
		t.Errorf("it became\n%s", got)
	}
	if got := complete(t, in, save(t, in.path("cut.yaml"), strings.TrimSpace(string(want)))); !strings.HasSuffix(got, "\n") {
		t.Error("a reload would take it for cut off")
	}
}

func TestJSONBecomesAFileThatCanBeEdited(t *testing.T) {
	in := newInstallation(t, "https://a:2379", "/pki/ca.crt", "/registry")
	got := complete(t, in, save(t, in.path("a.json"), `{"quotas": [{"name": "a", "kubernetes": {"prefix": ["\/registry"]}, "max_bytes": "1MiB"}]}`))
	if !strings.Contains(got, "\n    max_bytes: 1MiB\n") || len(in.plan.Notes) > 1 {
		t.Errorf("with the notes %q it became\n%s", in.plan.Notes, got)
	}
}

func TestRulesForAnotherPrefixAreRefused(t *testing.T) {
	_, err := newInstallation(t, "https://a:2379", "/pki/ca.crt", "/c1").completeSettings("../../config/examples/kubernetes.yaml")
	if err == nil || !strings.Contains(err.Error(), "{prefix: /c1}") {
		t.Errorf("got %v", err)
	}
}

func TestWhereEtcdIsAfterItHasMoved(t *testing.T) {
	const a, b, c = "http://a:2379", "http://b:2379", "http://c:2379"
	for _, tc := range []struct {
		name, file, recorded, flag string
		proxied                    bool
		want                       string // "" is an error
	}{
		{"a member was replaced in the file", b + "," + c, a + "," + b, "", true, b + "," + c},
		{"a member was replaced in the manifest", a + "," + b, b + "," + c, "", false, b + "," + c},
		{"the flag adds a member", a, a + "," + b, a + "," + b, true, a + "," + b},
		{"the flag names a new etcd", a, c, c, true, c},
		{"only the file names a new etcd", c, a, "", true, ""},
	} {
		in := newInstallation(t, tc.recorded, "", "/registry")
		in.EtcdServers, in.wasProxied = tc.flag, tc.proxied
		save(t, in.path(configFile), "etcd: {endpoints: '"+tc.file+"'}\n")
		var got string
		if _, err := in.completeSettings(""); err == nil {
			got = strings.Join(in.config.Etcd.Endpoints, ",")
		}
		if got != tc.want {
			t.Errorf("%s: the proxy would use %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestAnEtcdWithoutTLSGetsAProxyWithout(t *testing.T) {
	in := newInstallation(t, "http://a:2379", "", "/registry")
	complete(t, in, "../../config/examples/kubernetes.yaml")
	if c := in.config; c.TLS.CertFile != "" || c.Etcd.TLS.CertFile != "" || c.Etcd.Endpoints[0] != "http://a:2379" {
		t.Errorf("etcd is %+v and tls %+v", c.Etcd, c.TLS)
	}
}
