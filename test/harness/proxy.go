package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"go.yaml.in/yaml/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// Proxy is a running "quotaproxy serve".
type Proxy struct {
	*Process
	URL        string // for etcd's clients; https if the configuration has a certificate
	AdminURL   string
	ConfigFile string
	HTTP       *http.Client // reaches AdminURL; replace it if that has TLS
	Endpoints  []string     // Restart uses what this holds then
	Env        []string     // NAME=value; Restart uses what this holds then
	Flags      []string     // more flags of serve; Restart uses what this holds then

	listen, adminListen string
}

// StartProxy runs quotaproxy with the given configuration, on ports of its own.
// It returns once the admin port is open, which does not need etcd: call
// WaitReady before relying on the ledger.
func StartProxy(t testing.TB, yamlConfig string, endpoints ...string) *Proxy {
	t.Helper()
	p := &Proxy{
		ConfigFile:  filepath.Join(t.TempDir(), "quotaproxy.yaml"),
		HTTP:        &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: etcdtest.Patience},
		Endpoints:   endpoints,
		listen:      etcdtest.FreeAddr(t),
		adminListen: etcdtest.FreeAddr(t),
	}
	p.Process = newProcess(t, "quotaproxy "+p.listen)

	var schemes struct {
		TLS   serverTLS
		Admin struct{ TLS serverTLS }
	}
	if err := yaml.Unmarshal([]byte(yamlConfig), &schemes); err != nil {
		t.Fatalf("the configuration is not YAML: %v", err)
	}
	p.URL, p.AdminURL = schemes.TLS.url(p.listen), schemes.Admin.TLS.url(p.adminListen)
	p.RewriteConfig(yamlConfig)
	p.Restart()
	return p
}

type serverTLS struct {
	CertFile string `yaml:"cert_file"`
}

func (s serverTLS) url(address string) string {
	if s.CertFile != "" {
		return "https://" + address
	}
	return "http://" + address
}

// Restart kills the proxy if it is running, and starts it on the same ports.
// Like StartProxy, it does not wait for the ledger.
func (p *Proxy) Restart() {
	p.t.Helper()
	p.Kill()
	args := []string{"serve", "--config", p.ConfigFile, "--listen", p.listen, "--admin-listen", p.adminListen}
	if len(p.Endpoints) > 0 {
		args = append(args, "--endpoints", strings.Join(p.Endpoints, ","))
	}
	p.start(Binary(p.t), append(args, p.Flags...), p.Env)
	p.await("to listen", func() error {
		conn, err := net.Dial("tcp", p.adminListen)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// RewriteConfig replaces the configuration file in one step. It sends no signal.
func (p *Proxy) RewriteConfig(yamlConfig string) {
	p.t.Helper()
	next := p.ConfigFile + ".next"
	if err := os.WriteFile(next, []byte(yamlConfig), 0o600); err != nil {
		p.t.Fatal(err)
	}
	if err := os.Rename(next, p.ConfigFile); err != nil {
		p.t.Fatal(err)
	}
}

// Get fetches a path from the admin listener. Any status but 200 is an error.
func (p *Proxy) Get(path string) (string, error) {
	response, err := p.HTTP.Get(p.AdminURL + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// WaitReady waits until /readyz answers 200.
func (p *Proxy) WaitReady() {
	p.t.Helper()
	p.await("to be ready", func() error {
		_, err := p.Get("/readyz")
		return err
	})
}

// Usage is the JSON of /api/v1/usage, "usage -o json" and "scan -o json". It is
// spelled out here so that a change to the product's own types fails the tests.
type Usage struct {
	Revision int64   `json:"revision"`
	Groups   []Group `json:"groups"`
}

// Group is one entry of Usage.
type Group struct {
	Name     string `json:"name"`
	Mode     string `json:"mode"`
	State    string `json:"state"`
	Bytes    int64  `json:"bytes"`
	Keys     int64  `json:"keys"`
	MaxBytes *int64 `json:"max_bytes"`
	MaxKeys  *int64 `json:"max_keys"`
}

// Group returns the named group, or the zero Group if it is not listed.
func (u Usage) Group(name string) Group {
	for _, g := range u.Groups {
		if g.Name == name {
			return g
		}
	}
	return Group{}
}

// Usage waits until the proxy can catch up with etcd, and returns its figures.
func (p *Proxy) Usage() Usage {
	p.t.Helper()
	var body string
	p.await("to report usage", func() (err error) {
		body, err = p.Get("/api/v1/usage?consistent=true")
		return err
	})
	var usage Usage
	if err := json.Unmarshal([]byte(body), &usage); err != nil {
		p.t.Fatalf("usage: %v in %s", err, body)
	}
	return usage
}

// Metric sums the series of that name that have all the labels, and reports
// whether there was one. A histogram counts its observations.
func (p *Proxy) Metric(name string, labels map[string]string) (sum float64, found bool) {
	p.t.Helper()
	body, err := p.Get("/metrics")
	if err != nil {
		p.t.Fatal(err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	if err != nil {
		p.t.Fatalf("metrics: %v", err)
	}
	for _, series := range families[name].GetMetric() {
		matched := 0
		for _, label := range series.GetLabel() {
			if want, ok := labels[label.GetName()]; ok && want == label.GetValue() {
				matched++
			}
		}
		if matched == len(labels) {
			found = true
			sum += series.GetGauge().GetValue() + series.GetCounter().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum, found
}
