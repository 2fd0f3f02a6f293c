//go:build e2e

package deploy

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
	"github.com/quotaproxy/quotaproxy/test/kube"
)

const (
	apiServerFile = "etc/kubernetes/manifests/kube-apiserver.yaml"
	podFile       = "etc/kubernetes/manifests/quotaproxy.yaml"
	configFile    = "etc/quotaproxy/quotaproxy.yaml"
	keeperFile    = "etc/systemd/system/quotaproxy-kubeadm.service"
)

// controlPlane is a node with kubeadm's own manifests, moved to free ports of loopback.
type controlPlane struct {
	node
	*kubelet
	plane                  *kube.ControlPlane // for its Kubectl
	local                  *strings.Replacer
	etcd, listen, admin    string
	webhook, apiServerPort string
}

const apiServerConfig = `
apiServer:
  certSANs: [127.0.0.1]
  extraArgs:
    - {name: bind-address, value: 127.0.0.1}
    - {name: endpoint-reconciler-type, value: none}
`

// newControlPlane writes the node's files, and starts nothing.
func newControlPlane(t *testing.T) *controlPlane {
	t.Helper()
	c := &controlPlane{node: newNode(t, apiServerConfig), listen: etcdtest.FreeAddr(t), admin: etcdtest.FreeAddr(t), webhook: etcdtest.FreeAddr(t)}
	etcd, peer := etcdtest.FreeAddr(t), etcdtest.FreeAddr(t)
	_, c.apiServerPort, _ = net.SplitHostPort(etcdtest.FreeAddr(t))
	c.etcd = "https://" + etcd
	c.local = strings.NewReplacer(
		"127.0.0.1:23790", c.listen, "127.0.0.1:23791", c.admin, "127.0.0.1:23792", c.webhook,
		",https://192.0.2.10:2379", "", "127.0.0.1:2379", etcd, "192.0.2.10:2379", etcd, "192.0.2.10:2380", peer, "127.0.0.1:2381", etcdtest.FreeAddr(t),
		"192.0.2.10:6443", "127.0.0.1:"+c.apiServerPort, "port=6443", "port="+c.apiServerPort, "192.0.2.10", "127.0.0.1",
		"=/var/lib/etcd", "="+c.path("var/lib/etcd"), "--snapshot-count=", "--unsafe-no-fsync=true\n    - --snapshot-count=", "--feature-gates=InitialCorruptCheck=true", "--log-level=warn")
	installTools(t, c.node)
	c.kubeadm("init phase certs all")
	c.render("etcd local", "etcd.yaml")
	c.render("control-plane apiserver", "kube-apiserver.yaml")
	kubeconfig := c.local.Replace(c.kubeadm("kubeconfig user --client-name admin --org system:masters"))
	c.plane = kube.New(t, kube.Options{})
	c.plane.Kubeconfig = write(t, c.path("kubectl.conf"), kubeconfig)
	// In a cluster of several nodes, admin.conf names a load balancer. Nothing listens at this one.
	write(t, c.path("etc/kubernetes/admin.conf"), strings.Replace(kubeconfig, "127.0.0.1:"+c.apiServerPort, etcdtest.FreeAddr(t), 1))
	return c
}

// render has kubeadm write a manifest anew, as an upgrade does.
func (c *controlPlane) render(phase, name string) {
	c.t.Helper()
	c.kubeadmInto("staged", "init phase "+phase+" --dry-run")
	c.replace("etc/kubernetes/manifests/"+name, c.local.Replace(read(c.t, c.path("staged/"+name))))
}

func (c *controlPlane) replace(name, text string) {
	c.t.Helper()
	must(c.t, os.MkdirAll(filepath.Dir(c.path(name)), 0o700))
	must(c.t, os.Rename(write(c.t, c.path("staged/next"), text), c.path(name)))
}

func (c *controlPlane) edit(name, from, to string) {
	c.t.Helper()
	text := read(c.t, c.path(name))
	wantText(c.t, text, from)
	c.replace(name, strings.Replace(text, from, to, 1))
}

// boot starts the pods, and registers the node's API server as the kubelet would.
func (c *controlPlane) boot() {
	c.t.Helper()
	c.kubelet = startKubelet(c.node)
	c.awaitAPI()
	c.mirror(apiServerFile, "node")
}

func (c *controlPlane) awaitAPI() {
	c.t.Helper()
	etcdtest.Eventually(c.t, "the API", func() error {
		_, err := c.plane.Kubectl("", "get", "--raw=/readyz")
		if err == nil {
			_, err = c.plane.Kubectl("", "get", "namespace", "kube-system")
		}
		return err
	})
}

func (c *controlPlane) pod(name string) (pod corev1.Pod) {
	c.t.Helper()
	must(c.t, yaml.UnmarshalStrict([]byte(read(c.t, c.path(name))), &pod))
	return pod
}

// mirror also shows that the API takes the manifest for a valid pod.
func (c *controlPlane) mirror(name, nodeName string) {
	c.t.Helper()
	pod := c.pod(name)
	if pod.Annotations == nil {
		pod.Annotations = map[string]string{}
	}
	pod.Name, pod.Spec.NodeName, pod.Annotations[corev1.MirrorPodAnnotationKey] = pod.Name+"-"+nodeName, nodeName, "hash"
	text, err := yaml.Marshal(pod)
	must(c.t, err)
	kubectl(c.t, c.plane, string(text), create)
}

// command prepares "quotaproxy kubeadm" for this node.
func (c *controlPlane) command(verb string, args ...string) *harness.Command {
	cmd := harness.Quotaproxy(c.t, append([]string{"kubeadm", verb, "--root", c.root}, args...)...)
	cmd.Env = []string{"PATH=" + c.path("bin") + ":" + os.Getenv("PATH")}
	cmd.Patience = kube.StartPatience
	return cmd
}

// rules writes an operator's file. It moves the proxy's ports, and leaves the rest to install.
func (c *controlPlane) rules(limit string) string {
	return write(c.t, c.path("rules.yaml"), fmt.Sprintf(`listen: %s
admin: {listen: %s}
apiserver: {webhook: {listen: %s}}
quotas:
  # Agreed with the teams.
  - {name: namespaces, kubernetes: {}, mode: hard, max_bytes: %s}
`, c.listen, c.admin, c.webhook, limit))
}

// keep runs what systemd would when the manifest changes.
func (c *controlPlane) keep() *harness.Command {
	c.t.Helper()
	_, line, _ := strings.Cut(read(c.t, c.path(keeperFile)), "ExecStart=")
	return harness.NewCommand(c.t, "sh", "-c", line)
}

// files lists what lies in the places that install writes to, with each file's size and time.
func (c *controlPlane) files() map[string]string {
	found := map[string]string{}
	for _, top := range []string{"etc", "opt", "images"} {
		_ = filepath.Walk(c.path(top), func(path string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				found[strings.TrimPrefix(path, c.root+"/")] = fmt.Sprint(info.Size(), info.ModTime())
			}
			return nil
		})
	}
	return found
}

// wantOnly fails unless the node has the files that it had before, and these.
func (c *controlPlane) wantOnly(before map[string]string, more ...string) {
	c.t.Helper()
	now := c.files()
	for name := range now {
		if before[name] == "" && !slices.Contains(more, name) {
			c.t.Errorf("%s is left", name)
		}
	}
	for name := range before {
		if now[name] == "" {
			c.t.Errorf("%s is gone", name)
		}
	}
}

// wantMounted fails if the settings name a file that the pod lacks, or the pod has a CA's key.
func (c *controlPlane) wantMounted() {
	c.t.Helper()
	mounted := func(path string) bool {
		return slices.ContainsFunc(c.pod(podFile).Spec.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool {
			return path == m.MountPath || strings.HasPrefix(path, m.MountPath+"/")
		})
	}
	paths := regexp.MustCompile(regexp.QuoteMeta(c.root)+`[^\s,}]*`).FindAllString(read(c.t, c.path(configFile)), -1)
	if len(paths) < 7 || slices.ContainsFunc(paths, func(path string) bool { return !mounted(path) }) || mounted(c.pki("ca.key")) || mounted(c.pki("etcd/ca.key")) {
		c.t.Errorf("the settings name %q, and the pod is\n%s", paths, read(c.t, c.path(podFile)))
	}
}

// wantProtected needs a limit of 50KiB. It leaves team-a with 40 KiB.
func (c *controlPlane) wantProtected() {
	c.t.Helper()
	kubectl(c.t, c.plane, "", "create namespace team-a")
	kubectl(c.t, c.plane, configMap("first"), create)
	awaitVerdict(c.t, c.plane, "(Forbidden)")
	etcdtest.Eventually(c.t, "the proxy to reach the API", func() error {
		_, _ = c.plane.Kubectl("", "create", "quota", "storage", "-n", "team-a", "--hard=quotaproxy.io/etcd-keys=100")
		if out := kubectl(c.t, c.plane, "", "get quota storage -n team-a -o jsonpath={.status.used}"); !strings.Contains(out, "quotaproxy.io") {
			return fmt.Errorf("the ResourceQuota has used %q", out)
		}
		return nil
	})
	// The webhook leaves Leases alone, so only the proxy can refuse this one.
	lease := "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: big, namespace: team-a}, spec: {holderIdentity: " + strings.Repeat("x", 300<<10) + "}}"
	out, _ := c.plane.Kubectl(lease, strings.Fields(create)...)
	wantText(c.t, out, "quotaproxy: quota exceeded for namespaces/team-a")
}

func (c *controlPlane) clusterObjects() int {
	c.t.Helper()
	return strings.Count(kubectl(c.t, c.plane, "", "get clusterroles,clusterrolebindings,validatingwebhookconfigurations -o name"), "/quotaproxy\n")
}

func (c *controlPlane) awaitStart(name string, count int) {
	c.t.Helper()
	etcdtest.Eventually(c.t, "the kubelet", func() error {
		if got := c.startsOf(name); got < count {
			return fmt.Errorf("it has started %s %d times", name, got)
		}
		return nil
	})
}

func (c *controlPlane) awaitText(name, text string) {
	c.t.Helper()
	etcdtest.Eventually(c.t, name+" to have "+text, func() error {
		if !strings.Contains(read(c.t, c.path(name)), text) {
			return os.ErrNotExist
		}
		return nil
	})
}
