package kubeadm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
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

// readSettings returns the text of the file at path, or with no path rules that only warn.
func (in *installation) readSettings(path string) (text []byte, cfg *config.Config, err error) {
	switch {
	case path == "":
		text = fmt.Appendf(nil, firstRules, in.apiServer.prefix())
		if exists(in.path(oldConfigFile)) {
			in.note("These are the default rules. Your earlier ones are in " + in.path(oldConfigFile) + ", which --config takes.")
		}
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
	if json.Valid(text) { // it has no comments to keep, and would come out as one line
		text, err = yaml.Marshal(cfg)
	}
	return text, cfg, cmp.Or(err, config.CheckNotEmpty(path, string(text)))
}

// completeSettings adds what the node knows to the operator's file, or else to
// the installed one, and returns the text to install.
func (in *installation) completeSettings(path string) ([]byte, error) {
	installed := path == "" && exists(in.path(configFile))
	if installed {
		path = in.path(configFile)
	}
	text, given, err := in.readSettings(path)
	if err != nil {
		return nil, err
	}
	if installed && in.wasProxied && in.EtcdServers == "" && !overlap(given.Etcd.Endpoints, in.direct.list()) {
		return nil, fmt.Errorf("%s has etcd at %s, but kube-apiserver was switched from %s: give --etcd-servers to say where etcd is now",
			path, strings.Join(given.Etcd.Endpoints, ","), in.direct.Servers)
	}
	d, err := parseDocument(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	serving := in.servingCertificate()
	if err := errors.Join(in.completeRoute(d, given, installed, serving), in.completeAPIServer(d, given, serving)); err != nil {
		return nil, err
	}
	completed, err := d.bytes(false)
	if err != nil {
		return nil, err
	}
	if in.config, err = config.Parse(completed); err != nil {
		return nil, fmt.Errorf("the file does not fit this node's settings: %w", err)
	}
	// This keeps its blank lines too. But a reload would take a text with no last newline for cut off.
	if reflect.DeepEqual(in.config, given) && bytes.HasSuffix(text, []byte("\n")) {
		completed = text
	}
	return completed, in.checkSettings()
}

func (in *installation) checkSettings() error {
	c := in.config
	if !isTCP(c.Admin.Listen) || c.Admin.TLS.ClientCAFile != "" {
		return errors.New("the kubelet probes admin.listen, so it must be HOST:PORT, with no admin.tls.client_ca_file")
	}
	if c.APIServer != nil && c.APIServer.Webhook.Listen != "" && !isTCP(c.APIServer.Webhook.Listen) {
		return errors.New("apiserver.webhook.listen must be HOST:PORT")
	}
	if !isLoopback(c.Admin.Listen) {
		in.note("admin.listen is " + c.Admin.Listen + ", so whoever reaches this node can read the names of keys.")
	}
	rules := slices.DeleteFunc(slices.Clone(c.Quotas), func(r config.Rule) bool { return r.Kubernetes == nil })
	if len(rules) > 0 && !slices.ContainsFunc(rules, func(r config.Rule) bool {
		return in.namesCluster(r) || strings.ContainsAny(strings.Join(r.Kubernetes.Prefix, ""), "{*")
	}) {
		return fmt.Errorf("no rule would count this cluster's keys: write kubernetes: {prefix: %s}, as in kube-apiserver's --etcd-prefix", in.apiServer.prefix())
	}
	return nil
}

func isLoopback(listen string) bool {
	host, _, _ := net.SplitHostPort(listen)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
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
func (in *installation) completeRoute(d *document, given *config.Config, installed bool, serving config.ServerTLS) (err error) {
	fits := (installed && in.EtcdServers != "" || overlap(given.Etcd.Endpoints, in.direct.list())) && (given.TLS.CertFile != "") == (in.direct.CAFile != "")
	// etcd itself may be closed to the network, and the proxy must not open it.
	if !isTCP(given.Listen) || !isLoopback(given.Listen) && (!fits || given.TLS.ClientCAFile == "") {
		in.note("listen is set to " + config.Default().Listen + ".")
		err = set(d, config.Default().Listen, "listen")
	}
	if fits {
		// Behind the proxy, the file is where the members are kept up to date. Otherwise the flag is.
		lacks := slices.ContainsFunc(in.direct.list(), func(url string) bool { return !slices.Contains(given.Etcd.Endpoints, url) })
		if in.EtcdServers != "" || lacks && (!installed || !in.wasProxied) {
			err = errors.Join(err, set(d, in.direct.list(), "etcd", "endpoints"))
		}
		return err
	}
	if !reflect.DeepEqual(given.Etcd, config.Default().Etcd) || given.TLS.CertFile != "" {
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
	return k != nil && (k.Per == "" || k.Per == "namespace") && k.Layout != "kcp" && in.namesCluster(rule)
}

// namesCluster reports whether a Kubernetes rule spells out this API server's prefix.
func (in *installation) namesCluster(rule config.Rule) bool {
	selected := keyspace.Kubernetes{Prefixes: rule.Kubernetes.Prefix}
	return slices.Contains(selected.Roots(), in.apiServer.root())
}
