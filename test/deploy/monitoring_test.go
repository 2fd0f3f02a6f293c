//go:build e2e

package deploy

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"sigs.k8s.io/yaml"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
	"github.com/quotaproxy/quotaproxy/test/kube"
)

type alert struct {
	Alert, Expr string
	Annotations struct{ Runbook string }
}

func alerts(t *testing.T) (all []alert) {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alert } }
	must(t, yaml.Unmarshal([]byte(read(t, shipped(t, "deploy/monitoring/alerts.yaml"))), &file))
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatal("there are no alerts")
	}
	return all
}

func TestAlerts(t *testing.T) {
	t.Parallel()
	dir, promtool := shipped(t, "deploy/monitoring"), kube.Binary(t, "promtool")
	run(t, dir, promtool, "check", "rules", "alerts.yaml")
	run(t, dir, promtool, "test", "rules", "alerts_test.yaml")

	runbook, tests := read(t, shipped(t, "docs/runbook.md")), read(t, dir+"/alerts_test.yaml")
	if sections, want := strings.Count(runbook, "\n### Quotaproxy"), len(alerts(t)); sections != want {
		t.Errorf("the runbook has sections for %d alerts, want %d", sections, want)
	}
	for _, a := range alerts(t) {
		link := "runbook.md#" + strings.ToLower(a.Alert)
		if a.Annotations.Runbook != "docs/"+link || !strings.Contains(runbook, "\n### "+a.Alert+"\n") {
			t.Errorf("%s does not link to its own section of the runbook", a.Alert)
		}
		if !strings.Contains(tests, link+"\n") {
			t.Errorf("no test makes %s fire", a.Alert)
		}
	}
}

// scrapeTwice returns a real proxy's samples by series, each time after a refusal.
// The metrics of etcd's quota need etcd 3.6 or later.
func scrapeTwice(t *testing.T) (first, second map[string]string) {
	t.Helper()
	proxy := harness.StartProxy(t, fmt.Sprintf(`
data_dir: %s
quotas: [{name: namespaces, kubernetes: {prefix: /registry}, mode: hard, max_bytes: 1KiB, max_keys: 10, max_concurrency: 8}]
apiserver: {rule: namespaces, kubeconfig: %s}`, t.TempDir(), filepath.Join(t.TempDir(), "absent")),
		etcdtest.Start(t, func(cfg *embed.Config) { cfg.QuotaBackendBytes = 4 << 20 }).URL)
	proxy.WaitReady()
	client := harness.Client(t, clientv3.Config{Endpoints: []string{proxy.URL}})
	etcdtest.Eventually(t, "the size of etcd's database", func() error {
		if _, found := proxy.Metric("quotaproxy_etcd_database_bytes", nil); !found {
			return errors.New("it is not exported")
		}
		return nil
	})
	scrape := func() map[string]string {
		_, err := client.Put(t.Context(), "/registry/secrets/team-a/small", "x")
		must(t, err)
		if _, err = client.Put(t.Context(), "/registry/secrets/team-a/large", strings.Repeat("x", 2<<10)); err == nil {
			t.Fatal("the large write passed")
		}
		if _, err = client.Do(t.Context(), etcdtest.Put("/app/huge", 1<<20)); !etcdtest.IsRefusal(err) {
			t.Fatalf("the brake answered: %v", err)
		}
		body, err := proxy.Get("/metrics")
		must(t, err)
		samples := map[string]string{}
		for _, match := range regexp.MustCompile(`(?m)^((?:quotaproxy|process)_\w+)(?:\{(.*)\})? (\S+)$`).FindAllStringSubmatch(body, -1) {
			samples[match[1]+`{job="quotaproxy",instance="a",`+match[2]+"}"] = match[3]
		}
		return samples
	}
	return scrape(), scrape()
}

// TestQueriesFindRealSeries has promtool evaluate, over what a proxy exports,
// every panel's query and every selector of the panels and alerts.
func TestQueriesFindRealSeries(t *testing.T) {
	t.Parallel()
	text := read(t, shipped(t, "deploy/monitoring/dashboard.json"))
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(text), &dashboard))
	var queries, selecting []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 || len(queries) != strings.Count(text, `"expr"`) {
		t.Fatalf("found only %d of the dashboard's queries", len(queries))
	}
	for _, variable := range dashboard.Templating.List {
		selecting = append(selecting, variable.Query)
	}
	for _, a := range alerts(t) {
		selecting = append(selecting, a.Expr)
	}
	queries = append(queries, regexp.MustCompile(`quotaproxy_\w+(\{.*?\})?`).FindAllString(strings.Join(append(selecting, queries...), " "), -1)...)

	var test strings.Builder
	test.WriteString("tests:\n- interval: 1m\n  input_series:\n")
	first, second := scrapeTwice(t)
	for series, value := range second {
		earlier := "_"
		if v, ok := first[series]; ok {
			earlier = v
		}
		fmt.Fprintf(&test, "  - {series: %s, values: %s %s}\n", strconv.Quote(series), earlier, value)
	}
	test.WriteString("  promql_expr_test:\n")
	variables := strings.NewReplacer("$job", "quotaproxy", "$group", ".*", "$__rate_interval", "5m")
	for _, query := range queries {
		fmt.Fprintf(&test, "  - {expr: %q, eval_time: 1m, exp_samples: [{labels: '{}', value: 1}]}\n", "count("+variables.Replace(query)+") > bool 0")
	}
	dir := t.TempDir()
	run(t, dir, kube.Binary(t, "promtool"), "test", "rules", write(t, filepath.Join(dir, "test.yaml"), test.String()))
}
