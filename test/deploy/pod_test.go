//go:build e2e

package deploy

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// pod is the proxy of a pod's spec, run as a plain process.
type pod struct {
	*harness.Proxy
	container     corev1.Container
	config        *config.Config // as the container would read it
	webhookURL    string
	root, etcdURL string
}

var containerPath = regexp.MustCompile(`(?m): (/etc|/var)/`)

// startPod stands in for the kubelet. It has mount place each volume under an
// empty root, and moves the configuration's paths there, so that the proxy can
// read only what the pod mounts. The listeners and etcd move to free ports.
func startPod(t *testing.T, spec corev1.PodSpec, etcdURL string, mount func(volume corev1.Volume, at string)) *pod {
	t.Helper()
	root := t.TempDir()
	p := &pod{container: spec.Containers[0], root: root, etcdURL: etcdURL}
	var writable []string
	for _, m := range p.container.VolumeMounts {
		i := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
		if i < 0 {
			t.Fatalf("there is no volume %s", m.Name)
		}
		mount(spec.Volumes[i], filepath.Join(root, m.MountPath))
		if !m.ReadOnly {
			writable = append(writable, m.MountPath)
		}
	}
	args := p.container.Args
	if len(args) != 5 || args[0] != "serve" || args[1] != "--config" || args[3] != "--data-dir" {
		t.Fatalf("the container's arguments are %q", args)
	}
	text := read(t, filepath.Join(root, args[2]))
	check(t, text)
	var err error
	p.config, err = config.Parse([]byte(text))
	must(t, err)
	if !slices.Equal(writable, args[4:]) {
		t.Errorf("the pod may write to %v, and data_dir is %s", writable, args[4])
	}

	webhook := etcdtest.FreeAddr(t)
	p.webhookURL = "https://" + webhook + "/validate"
	text = strings.Replace(text, "listen: "+p.config.APIServer.Webhook.Listen, "listen: "+webhook, 1)
	p.Proxy = harness.StartProxy(t, containerPath.ReplaceAllString(text, ": "+root+"$1/"), etcdURL)
	// With a read-only root, the pod has no state directory.
	p.Flags, p.Env = []string{args[3], filepath.Join(root, args[4])}, []string{"XDG_STATE_HOME=" + os.DevNull}
	p.Restart()
	return p
}

// checkOutlivesATypo restarts the container after a reload has rejected its file.
func (p *pod) checkOutlivesATypo(t *testing.T) {
	t.Helper()
	good := read(t, p.ConfigFile)
	p.RewriteConfig(good + "\n: [\n")
	p.WaitLog("saved the last good configuration")
	p.Restart()
	p.WaitLog("starting from the last good copy")
	p.awaitReady(t)
	p.RewriteConfig(good)
	p.WaitLog("configuration reloaded")
}

// exec runs a command with the container's variables, as "kubectl exec" would.
func (p *pod) exec(t *testing.T, args ...string) string {
	t.Helper()
	cmd := harness.Quotaproxy(t, args...)
	local := strings.NewReplacer("=/", "="+p.root+"/", p.config.Etcd.Endpoints[0], p.etcdURL)
	for _, variable := range p.container.Env {
		cmd.Env = append(cmd.Env, local.Replace(variable.Name+"="+variable.Value))
	}
	if !slices.Contains(cmd.Env, "ETCDCTL_ENDPOINTS="+p.etcdURL) {
		t.Fatalf("the container's variables do not name its etcd: %q", cmd.Env)
	}
	return cmd.OK()
}

// address returns what a probe or a Service reaches, in the form of a listen setting.
func (p *pod) address(host string, port intstr.IntOrString) string {
	for _, named := range p.container.Ports {
		if named.Name == port.String() {
			return net.JoinHostPort(host, strconv.Itoa(int(named.ContainerPort)))
		}
	}
	return net.JoinHostPort(host, port.String())
}

func (p *pod) probe(t *testing.T, probe *corev1.Probe) error {
	t.Helper()
	if got := p.address(probe.HTTPGet.Host, probe.HTTPGet.Port); got != p.config.Admin.Listen {
		t.Fatalf("a probe goes to %s, and admin.listen is %s", got, p.config.Admin.Listen)
	}
	_, err := p.Get(probe.HTTPGet.Path)
	return err
}

func (p *pod) checkAlive(t *testing.T) {
	t.Helper()
	must(t, p.probe(t, p.container.StartupProbe))
	must(t, p.probe(t, p.container.LivenessProbe))
}

func (p *pod) awaitReady(t *testing.T) {
	t.Helper()
	etcdtest.Eventually(t, "the readiness probe", func() error { return p.probe(t, p.container.ReadinessProbe) })
}
