package kubeadm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/deploy"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

// revisionVariable tells the pod's process from that of the pod before. It
// changes with whatever the proxy reads only at its start, and so restarts it.
const revisionVariable = "INSTALL_REVISION"

func (n Node) podArgs() []string {
	return []string{"serve", "--config", n.path(configFile), "--data-dir", n.path(dataDir)}
}

// namedFiles lists the files and directories that the proxy will read.
func namedFiles(c *config.Config) []string {
	e := c.Etcd
	paths := []string{c.TLS.CertFile, c.TLS.KeyFile, c.TLS.ClientCAFile, c.Admin.TLS.CertFile, c.Admin.TLS.KeyFile,
		e.TLS.CAFile, e.TLS.CertFile, e.TLS.KeyFile, e.PasswordFile, e.Forward.CertFile, e.Forward.KeyFile, e.Forward.CertsDir}
	if a := c.APIServer; a != nil {
		paths = append(paths, a.Kubeconfig, a.Webhook.CertFile, a.Webhook.KeyFile)
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return path == "" })
}

// makePod fits pod.yaml to the settings. credentials are about to be written.
func (in *installation) makePod(credentials files) (file, error) {
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(deploy.Pod), &pod); err != nil {
		return file{}, err
	}
	c := &pod.Spec.Containers[0]
	c.Image, c.Args, c.VolumeMounts, pod.Spec.Volumes = in.image, in.podArgs(), nil, nil
	if isOwnImage(in.image) {
		c.ImagePullPolicy = corev1.PullNever // a registry may have a stranger's image of that name
	}
	mount := func(path string, kind corev1.HostPathType, readOnly bool) {
		name := fmt.Sprint("host-", len(c.VolumeMounts))
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: readOnly})
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: &kind}}})
	}
	mount(in.path(configDir), corev1.HostPathDirectory, true)
	mount(in.path(dataDir), corev1.HostPathDirectoryOrCreate, false)
	for _, path := range namedFiles(in.config) {
		if slices.ContainsFunc(credentials, func(f file) bool { return f.path == path }) {
			continue
		}
		switch info, err := os.Stat(path); {
		case !filepath.IsAbs(path):
			return file{}, fmt.Errorf("the configuration names %s, but the pod needs a path that begins with /", path)
		case err != nil:
			return file{}, fmt.Errorf("the configuration names a file that cannot be used: %w", err)
		case filepath.Dir(path) == in.path(configDir):
		case info.IsDir():
			mount(path, corev1.HostPathDirectory, true)
		default:
			mount(path, corev1.HostPathFile, true)
		}
	}
	host, port, _ := net.SplitHostPort(listener.Reachable(in.config.Admin.Listen))
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		probe.HTTPGet.Host, probe.HTTPGet.Port = host, intstr.Parse(port)
		probe.HTTPGet.Scheme = corev1.URIScheme(strings.ToUpper(schemeOf(in.config.Admin.TLS)))
	}

	atStart := *in.config
	atStart.Quotas, atStart.Database, atStart.Replicas, atStart.WhenStale, atStart.Log.Level = nil, config.Database{}, 0, "", ""
	sum := sha256.New()
	err := errors.Join(json.NewEncoder(sum).Encode(atStart), json.NewEncoder(sum).Encode(pod))
	for _, f := range credentials {
		sum.Write(f.data)
	}
	in.revision = fmt.Sprintf("%.6x", sum.Sum(nil))
	etcd := in.config.Etcd
	c.Env = []corev1.EnvVar{
		{Name: revisionVariable, Value: in.revision}, {Name: "ETCDCTL_ENDPOINTS", Value: strings.Join(etcd.Endpoints, ",")},
		{Name: "ETCDCTL_CACERT", Value: etcd.TLS.CAFile}, {Name: "ETCDCTL_CERT", Value: etcd.TLS.CertFile}, {Name: "ETCDCTL_KEY", Value: etcd.TLS.KeyFile},
	}
	text, bad := yaml.Marshal(pod)
	return file{in.path(podManifest), append([]byte("# \"quotaproxy kubeadm install\" writes this file anew each time.\n"), text...), 0o600}, errors.Join(err, bad)
}

func schemeOf(t config.ServerTLS) string {
	if t.CertFile != "" {
		return "https"
	}
	return "http"
}

// checkPortsFree finds another proxy, such as the systemd unit's, which would answer in the pod's stead.
func (in *installation) checkPortsFree() error {
	listeners := []string{in.config.Listen, in.config.Admin.Listen}
	if a := in.config.APIServer; a != nil && a.Webhook.Listen != "" {
		listeners = append(listeners, a.Webhook.Listen)
	}
	for _, address := range listeners {
		l, err := net.Listen("tcp", address)
		if err != nil {
			return fmt.Errorf(`the pod could not listen (if the proxy runs under systemd, "systemctl disable --now quotaproxy" first): %w`, err)
		}
		_ = l.Close()
	}
	return nil
}

// takeDataDir makes the folder root's. The pod has no capabilities, so it could not read what the systemd unit left.
func (n Node) takeDataDir() error {
	dir, err := os.OpenRoot(n.path(dataDir)) // its owner's links must not lead out of it
	if errors.Is(err, fs.ErrNotExist) {
		return os.MkdirAll(n.path(dataDir), 0o700)
	} else if err != nil {
		return err
	}
	defer dir.Close()
	return fs.WalkDir(dir.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = dir.Lchown(path, os.Geteuid(), os.Getegid())
		}
		if errors.Is(err, fs.ErrNotExist) { // a running proxy has just renamed it
			return nil
		}
		return err
	})
}

func (in *installation) podRuns() bool {
	return running(in.podArgs(), revisionVariable+"="+in.revision)
}

// awaitPod waits until the pod is ready, and kube-apiserver could use it.
func (in *installation) awaitPod(ctx context.Context) error {
	err := await(ctx, in.Timeout, func(ctx context.Context) error {
		if !in.podRuns() {
			return errors.New(`it is not running; see "journalctl -u kubelet"`)
		}
		if _, err := in.askProxy("/readyz"); err != nil {
			return err
		}
		if metrics, err := in.askProxy("/metrics"); !strings.Contains(metrics, "\nquotaproxy_config_reload_successful 1\n") {
			return cmp.Or(err, errors.New("it has rejected its file, and runs with an earlier one"))
		}
		return in.apiServer.try(ctx, in.proxied)
	})
	if err != nil {
		return fmt.Errorf("the proxy did not become ready: %w%s", err, in.podLog())
	}
	return nil
}

// askProxy is like the kubelet's probe: it sends nothing secret, and checks no certificate.
func (in *installation) askProxy(path string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}, Timeout: attemptTimeout}
	answer, err := client.Get(schemeOf(in.config.Admin.TLS) + "://" + listener.Reachable(in.config.Admin.Listen) + path)
	if err != nil {
		return "", err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return "", errors.New(path + " answers " + answer.Status)
	}
	body, err := io.ReadAll(answer.Body)
	return string(body), err
}

// podLog returns the end of the pod's log, which goes when the pod does.
func (n Node) podLog() string {
	paths, _ := filepath.Glob(n.path("/var/log/pods/kube-system_quotaproxy-*/quotaproxy/*.log"))
	var last string
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		// Each line begins with its time.
		lines := strings.Split(strings.TrimSpace(string(text)), "\n")
		last = max(last, strings.Join(lines[max(0, len(lines)-3):], "\n"))
	}
	if last == "" {
		return ""
	}
	return "\nIts log ends:\n" + last
}

// awaitEnd waits until a process of the proxy has ended.
func (n Node) awaitEnd(ctx context.Context, runs func() bool) error {
	return await(ctx, n.Timeout, func(context.Context) error {
		if runs() {
			return errors.New("the proxy still runs; is the kubelet running?")
		}
		return nil
	})
}
