package kubeadm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

const (
	switchAnnotation   = "quotaproxy.io/switched"
	endpointAnnotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
)

// route is the flags that lead kube-apiserver to etcd, or to the proxy.
type route struct {
	Servers string `json:"etcd-servers"`
	CAFile  string `json:"etcd-cafile,omitempty"`
}

func (r route) list() []string { return strings.Split(r.Servers, ",") }

// switched is the value of switchAnnotation.
type switched struct {
	From route `json:"from"`
	To   route `json:"to"`
	// At makes each switch a new pod. An upgrade that changes nothing else would
	// otherwise end as the pod that it replaced, and kubeadm would wait for a new one.
	At time.Time `json:"at"`
}

// manifest is one of kubeadm's static pods.
type manifest struct {
	*document
	path string
}

func (n Node) readManifest(name string) (manifest, error) {
	path := n.path(name)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return manifest{}, fmt.Errorf("%s is missing: this is no control-plane node of kubeadm's", path)
	} else if err != nil {
		return manifest{}, err
	}
	d, err := parseDocument(text)
	if err != nil {
		return manifest{}, fmt.Errorf("%s: %w", path, err)
	}
	return manifest{d, path}, nil
}

func (n Node) readAPIServer() (manifest, error) {
	m, err := n.readManifest(apiServerManifest)
	if err != nil {
		return m, err
	}
	// kube-apiserver would use them all, and so go round the proxy.
	if count := len(m.words("etcd-servers")); count != 1 {
		return m, fmt.Errorf("%s must have --etcd-servers=URLS exactly once, and has it %d times", m.path, count)
	}
	return m, nil
}

// words returns the words of the pod's commands that set a flag.
func (m manifest) words(flag string) (found []*yaml.Node) {
	for _, container := range m.get("spec", "containers").Content {
		for _, word := range slices.Concat(member(container, "command").Content, member(container, "args").Content) {
			if strings.HasPrefix(word.Value, "--"+flag+"=") {
				found = append(found, word)
			}
		}
	}
	return found
}

// flag returns the last value given, as the programs do.
func (m manifest) flag(name string) (value string) {
	for _, word := range m.words(name) {
		_, value, _ = strings.Cut(word.Value, "=")
	}
	return value
}

func (m manifest) annotation(name string) string { return m.get("metadata", "annotations", name).Value }

func (m manifest) route() route { return route{m.flag("etcd-servers"), m.flag("etcd-cafile")} }

// unswitched returns the route with the recorded switch undone. A flag that was changed since stands.
func (m manifest) unswitched() route {
	var record switched
	_ = json.Unmarshal([]byte(m.annotation(switchAnnotation)), &record) // with no record, nothing is undone
	r := m.route()
	if r.Servers == record.To.Servers {
		r.Servers = record.From.Servers
	}
	if r.CAFile == record.To.CAFile {
		r.CAFile = record.From.CAFile
	}
	return r
}

// takes reports whether switchRoute has nothing to do.
func (m manifest) takes(direct, to route) bool {
	return m.route() == to && m.unswitched() == direct && (to != direct || m.annotation(switchAnnotation) == "")
}

// switchRoute gives kube-apiserver the route to, and records the way back unless that is where it leads.
func (n Node) switchRoute(direct, to route) error {
	m, err := n.readAPIServer() // it may have changed since the plan was made
	if err != nil || m.takes(direct, to) {
		return err
	}
	for flag, value := range map[string]string{"etcd-servers": to.Servers, "etcd-cafile": to.CAFile} {
		for _, word := range m.words(flag) {
			word.Value = "--" + flag + "=" + value
		}
	}
	remove(m.get("metadata", "annotations"), switchAnnotation)
	if to != direct {
		record, err := json.Marshal(switched{direct, to, time.Now().UTC()})
		if err := errors.Join(err, set(m.document, string(record), "metadata", "annotations", switchAnnotation)); err != nil {
			return err
		}
	}
	text, err := m.bytes(true)
	if err != nil {
		return err
	}
	return file{m.path, text, 0o600}.write()
}
