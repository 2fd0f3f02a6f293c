//go:build e2e

package deploy

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
	"github.com/quotaproxy/quotaproxy/test/kube"
)

// node is the files of a control-plane node, under root.
type node struct {
	t    *testing.T
	root string
}

// The address goes into certificates and manifests only.
const kubeadmConfig = `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration: {name: node, criSocket: "unix://ROOT/none.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
certificatesDir: ROOT/etc/kubernetes/pki
`

// newNode writes kubeadm's file. more extends the ClusterConfiguration.
func newNode(t *testing.T, more string) node {
	t.Helper()
	n := node{t, t.TempDir()}
	version := strings.TrimSpace(run(t, n.root, kube.Binary(t, "kubeadm"), "version", "-o", "short"))
	write(t, n.path("kubeadm.yaml"), strings.NewReplacer("ROOT", n.root, "VERSION", version).Replace(kubeadmConfig)+more)
	return n
}

func (n node) path(name string) string { return filepath.Join(n.root, name) }
func (n node) pki(name string) string  { return n.path("etc/kubernetes/pki/" + name) }

func (n node) kubeadm(command string) string {
	n.t.Helper()
	return n.kubeadmInto("etc/kubernetes/manifests", command)
}

// kubeadmInto has a dry run write its files in dir.
func (n node) kubeadmInto(dir, command string) string {
	n.t.Helper()
	cmd := harness.NewCommand(n.t, kube.Binary(n.t, "kubeadm"), append(strings.Fields(command), "--config", n.path("kubeadm.yaml"))...)
	cmd.Env = []string{"KUBEADM_INIT_DRYRUN_DIR=" + n.path(dir)}
	return cmd.OK()
}

// flags returns those of a component's flags that match pattern.
func (n node) flags(component, pattern string) []string {
	n.t.Helper()
	var manifest corev1.Pod
	must(n.t, yaml.Unmarshal([]byte(read(n.t, n.path("etc/kubernetes/manifests/"+component+".yaml"))), &manifest))
	wanted := regexp.MustCompile(pattern)
	return slices.DeleteFunc(manifest.Spec.Containers[0].Command, func(flag string) bool { return !wanted.MatchString(flag) })
}

func (n node) wantEtcdServers(url string) {
	n.t.Helper()
	if got := n.flags("kube-apiserver", "^--etcd-servers="); !slices.Equal(got, []string{"--etcd-servers=" + url}) {
		n.t.Fatalf("kube-apiserver has %q, want %s alone", got, url)
	}
}

// mount links a file, which like a bind mount follows its contents but not its name.
func (n node) mount(volume corev1.Volume, at string) {
	source := n.path(volume.HostPath.Path)
	must(n.t, os.MkdirAll(filepath.Dir(at), 0o700))
	switch *volume.HostPath.Type {
	case corev1.HostPathFile:
		if filepath.Base(source) == "ca.key" {
			n.t.Errorf("the pod mounts %s", source)
		}
		must(n.t, os.Link(source, at))
		return
	case corev1.HostPathDirectoryOrCreate:
		must(n.t, os.MkdirAll(source, 0o755))
	}
	if strings.HasPrefix(volume.HostPath.Path, "/etc/kubernetes") {
		n.t.Errorf("the pod mounts all of %s, with the CA keys in it", source)
	}
	must(n.t, os.Symlink(source, at))
}

// TestManifestsByHand uses the files in deploy/kubeadm as they are, as installs from before "kubeadm install" do.
func TestManifestsByHand(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.kubeadm("init phase control-plane apiserver --dry-run")
	n.kubeadm("init phase certs all")
	n.kubeadm("init phase etcd local --dry-run")
	var static corev1.Pod
	must(t, yaml.UnmarshalStrict([]byte(read(t, shipped(t, "deploy/kubeadm/pod.yaml"))), &static))
	uncommented := regexp.MustCompile(`(?m)^#(apiserver:|  )`).ReplaceAllString(read(t, shipped(t, "deploy/kubeadm/quotaproxy.yaml")), "$1")
	write(t, n.path("etc/quotaproxy/quotaproxy.yaml"), uncommented)

	// The kubelet starts static pods in any order, so here etcd comes late.
	etcdURL := "https://" + etcdtest.FreeAddr(t)
	p := startPod(t, static.Spec, etcdURL, n.mount)
	p.checkAlive(t)
	if p.probe(t, p.container.ReadinessProbe) == nil {
		t.Error("ready without etcd")
	}
	n.wantEtcdServers(p.config.Etcd.Endpoints[0])
	harness.StartProcess(t, "etcd", harness.EtcdProgram(t, "etcd"), append(n.flags("etcd", "^--(cert-file|key-file|trusted-ca-file|client-cert-auth)="),
		"--data-dir="+n.path("var/lib/etcd"), "--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL, "--listen-peer-urls=http://"+etcdtest.FreeAddr(t))...)
	p.awaitReady(t)
	p.checkOutlivesATypo(t)

	plane := kube.Start(t, kube.Options{EtcdURL: p.URL, Flags: n.flags("kube-apiserver", "^--(etcd-(ca|cert|key)file|client-ca-file)=")})
	// A static pod reaches the API server as the kubelet's mirror of it.
	static.Annotations, static.Spec.NodeName = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}, "node"
	mirror, err := yaml.Marshal(static)
	must(t, err)
	kubectl(t, plane, string(mirror), dryRun)
	if _, err := n.handshake(p, "apiserver-kubelet-client"); err == nil {
		t.Error("a certificate of the cluster's CA, not etcd's, is let in")
	}

	kubeconfig, err := clientcmd.Load([]byte(n.kubeadm("kubeconfig user --client-name quotaproxy")))
	must(t, err)
	for _, cluster := range kubeconfig.Clusters {
		cluster.Server, cluster.CertificateAuthorityData = plane.URL, []byte(read(t, plane.CertFile))
	}
	must(t, clientcmd.WriteToFile(*kubeconfig, n.path(p.config.APIServer.Kubeconfig)))
	kubectl(t, plane, read(t, shipped(t, "deploy/kubeadm/rbac.yaml")), create)
	webhook, url := read(t, shipped(t, "deploy/kubeadm/webhook.yaml")), "https://"+p.config.APIServer.Webhook.Listen+"/validate"
	if !strings.Contains(webhook, url) {
		t.Fatalf("the webhook does not call %s", url)
	}
	bundle := base64.StdEncoding.EncodeToString([]byte(read(t, n.pki("etcd/ca.crt"))))
	kubectl(t, plane, strings.NewReplacer(url, p.webhookURL, "CA_BUNDLE", bundle).Replace(webhook), create)
	checkResourceQuota(t, plane, p, "quotaproxy")
	awaitVerdict(t, plane, "Warning: quotaproxy: namespaces/team-a")
	kubectl(t, plane, configMap("second"), create)
	if group := p.Usage().Group("namespaces/team-a"); group.Mode != "warn" || group.State != "exceeded" {
		t.Errorf("the group is %+v", group)
	}

	wantText(t, p.exec(t, "verify", "--admin", p.AdminURL), "No drift")
	p.exec(t, "quota", "set", "namespaces/team-a", "--mode", "hard", "--for", "24h")
	awaitVerdict(t, plane, "(Forbidden)")

	before, err := n.handshake(p, "apiserver-etcd-client")
	must(t, err)
	n.kubeadm("certs renew etcd-server")
	after, err := n.handshake(p, "apiserver-etcd-client")
	if must(t, err); after.Equal(before) {
		t.Error("the renewed certificate did not reach the pod")
	}

	// The webhook's registration stays behind, and must block nothing.
	plane.StopAPIServer()
	p.Kill()
	plane.EtcdURL = etcdURL
	plane.StartAPIServer()
	kubectl(t, plane, configMap("third"), create)
	wantText(t, kubectl(t, plane, "", "get configmaps -n team-a"), "first", "second", "third")
}

// handshake connects with one of kubeadm's certificates, and returns the proxy's.
func (n node) handshake(p *pod, client string) (*x509.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(n.pki(client+".crt"), n.pki(client+".key"))
	must(n.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(read(n.t, n.pki("etcd/ca.crt"))))
	conn, err := tls.Dial("tcp", strings.TrimPrefix(p.URL, "https://"), &tls.Config{
		RootCAs:              roots,
		MaxVersion:           tls.VersionTLS12, // in 1.3 a client hears of its rejection only later
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
	})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}
