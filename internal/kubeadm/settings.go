package kubeadm

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/config"
)

// webhookListen is the address in webhook.yaml.
const webhookListen = "127.0.0.1:23792"

const firstRules = `# Edit the rules here. The proxy reads this file again when it changes.
quotas:
  - name: namespaces
    kubernetes: {prefix: %[1]q, per: namespace}
    mode: warn # hard refuses at the limit, and keeps any namespace from filling etcd
    max_bytes: 200MiB
  # Shows a runaway resource type, cluster-scoped ones included.
  - name: kinds
    kubernetes: {prefix: %[1]q, per: resource}
    max_bytes: 500MiB
`

// readSettings returns the operator's file, or else the installed one, or else rules that only warn.
func (in *installation) readSettings(path string) (text []byte, cfg *config.Config, err error) {
	if path == "" && exists(in.path(configFile)) {
		path = in.path(configFile)
	}
	switch {
	case path == "":
		text = fmt.Appendf(nil, firstRules, in.apiServer.prefix())
	case strings.EqualFold(filepath.Ext(path), ".toml"):
		return nil, nil, fmt.Errorf("%s: the pod reads %s, so give the file as YAML or JSON", path, configFile)
	default:
		if text, err = config.Read(path); err != nil {
			return nil, nil, err
		}
	}
	if cfg, err = config.Parse(text); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, cfg, config.CheckNotEmpty(path, string(text))
}

// completeSettings adds what the node knows to the operator's file, and returns the text to install.
func (in *installation) completeSettings(path string) ([]byte, error) {
	text, given, err := in.readSettings(path)
	if err != nil {
		return nil, err
	}
	d, err := parseDocument(text)
	if err != nil {
		return nil, err
	}
	serving := in.servingCertificate()
	if err := errors.Join(in.completeRoute(d, given, serving), in.completeAPIServer(d, given, serving)); err != nil {
		return nil, err
	}
	completed, err := d.bytes(false)
	if err != nil {
		return nil, err
	}
	if in.config, err = config.Parse(completed); err != nil {
		return nil, fmt.Errorf("the file does not fit this node's settings: %w", err)
	}
	if !isTCP(in.config.Admin.Listen) || in.config.Admin.TLS.ClientCAFile != "" {
		return nil, errors.New("the kubelet probes admin.listen, so it must be HOST:PORT, with no admin.tls.client_ca_file")
	}
	if reflect.DeepEqual(in.config, given) {
		return text, nil // with its blank lines too
	}
	return completed, nil
}

func isTCP(listen string) bool {
	_, port, err := net.SplitHostPort(listen)
	return err == nil && port != "0" && !strings.HasPrefix(listen, "unix:")
}

// servingCertificate prefers etcd's: kube-apiserver trusts it already, and kubeadm renews it.
func (in *installation) servingCertificate() config.ServerTLS {
	serving := config.ServerTLS{CertFile: in.path(ownCertFile), KeyFile: in.path(ownKeyFile), ClientCAFile: in.direct.CAFile}
	if etcd, err := in.readManifest(etcdManifest); err == nil {
		if chain, _ := os.ReadFile(etcd.flag("cert-file")); servesLoopback(chain, in.etcdCA) {
			serving.CertFile, serving.KeyFile = etcd.flag("cert-file"), etcd.flag("key-file")
		}
	}
	return serving
}

// completeRoute keeps the file's way to etcd only if it was written for this
// node's. An example's, or another cluster's, must never get this API server.
func (in *installation) completeRoute(d *document, given *config.Config, serving config.ServerTLS) (err error) {
	if !isTCP(given.Listen) {
		err = set(d, config.Default().Listen, "listen")
	}
	if overlap(given.Etcd.Endpoints, in.direct.list()) && (given.TLS.CertFile != "") == (in.direct.CAFile != "") {
		return err
	}
	if d.get("etcd").Kind != 0 || d.get("tls").Kind != 0 {
		in.note("The file's etcd and tls sections are replaced with those that fit this node.")
	}
	etcd := config.Etcd{Endpoints: in.direct.list()}
	if remove(d.get(), "tls"); in.direct.CAFile != "" {
		etcd.TLS = config.ClientTLS{CAFile: in.direct.CAFile, CertFile: in.apiServer.flag("etcd-certfile"), KeyFile: in.apiServer.flag("etcd-keyfile")}
		if etcd.Forward.Identity = "shared"; etcd.TLS.CertFile == "" {
			etcd.Forward.Identity, serving.ClientCAFile = "", ""
		}
		err = errors.Join(err, set(d, serving, "tls"))
	}
	return errors.Join(err, set(d, etcd, "etcd"))
}

func (in *installation) completeAPIServer(d *document, given *config.Config, serving config.ServerTLS) (err error) {
	var section config.APIServer
	if given.APIServer != nil {
		section = *given.APIServer
	}
	if section.Kubeconfig == "" {
		if in.apiServer.clusterCA() == nil {
			in.note("Labels, Events, ResourceQuotas and the webhook stay off: without the key of the cluster's CA, no kubeconfig can be signed here. Name your own in apiserver.kubeconfig.")
			return nil
		}
		err = set(d, in.path(kubeconfigFile), "apiserver", "kubeconfig")
	}
	if i := slices.IndexFunc(given.Quotas, in.limitsNamespaces); i >= 0 && section.Rule == "" {
		err = errors.Join(err, set(d, given.Quotas[i].Name, "apiserver", "rule"))
	}
	if section.Webhook.CertFile == "" {
		hook := config.Webhook{Listen: webhookListen, CertFile: serving.CertFile, KeyFile: serving.KeyFile}
		if section.Webhook.Listen != "" {
			hook.Listen = section.Webhook.Listen
		}
		err = errors.Join(err, set(d, hook, "apiserver", "webhook"))
	}
	return err
}

// limitsNamespaces reports whether a rule has a group for each namespace of this cluster.
func (in *installation) limitsNamespaces(rule config.Rule) bool {
	k := rule.Kubernetes
	return k != nil && (k.Per == "" || k.Per == "namespace") && k.Layout != "kcp" &&
		(slices.Contains(k.Prefix, in.apiServer.prefix()) || len(k.Prefix) == 0 && in.apiServer.prefix() == "/registry")
}
