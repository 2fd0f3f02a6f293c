package admin

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

func (f *fixture) expectSeries(lines ...string) string {
	f.t.Helper()
	body := f.request(http.MethodGet, "/metrics").Body.String()
	for _, line := range lines {
		if !strings.Contains(body, "\nquotaproxy_"+line+"\n") {
			f.t.Errorf("no line %s in:\n%s", line, body)
		}
	}
	return body
}

func TestMetrics(t *testing.T) {
	f := start(t, `quotas: [{name: ns, kubernetes: {}, mode: hard, max_bytes: 1GiB, max_keys: 9, reserve: 3000, overrides: [{match: b, max_bytes: 1000}]}]`,
		Options{MaxGroupSeries: 10})
	f.put(map[string]int{"/registry/pods/a/p": 100, "/registry/pods/b/p": 1200, "/loose": 10})
	f.refuse("/registry/secrets/b/s", 100)
	f.expectSeries(
		`group_bytes{group="ns/b"} 1200`, `group_keys{group="ns/b"} 1`, `group_hard{group="ns/b"} 1`,
		`group_limit_bytes{group="ns/b"} 1000`, `group_limit_keys{group="ns/b"} 9`,
		`group_reserve_bytes{group="ns/b"} 3000`, `group_reserve_used_bytes{group="ns/b"} 200`,
		`group_written_bytes_total{group="ns/b"} 1200`,
		`violations_total{action="rejected",group="ns/b"} 1`, `violations_total{action="rejected",group="ns/a"} 0`,
		`groups{state="exceeded"} 1`, `groups{state="warning"} 0`, `groups_omitted 0`, `ungrouped_bytes 10`,
		`ledger_stale 0`, `ledger_revision 2`, `ledger_keys 3`, `ledger_bytes 1310`, `reservations 0`, `waiting_writes 0`,
		`waiting_calls{reason="brake"} 0`, `wait_seconds_total{reason="seat"} 0`,
		`stale_writes_total{action="allowed"} 0`, fmt.Sprint("overcommit_ratio ", float64(1<<30+1000)/(2<<30)))
	if problems, err := testutil.GatherAndLint(f.registry); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v %v", problems, err)
	}
}

func TestSeriesCapKeepsTheFullest(t *testing.T) {
	f := start(t, `quotas: [{name: t, prefixes: ["/{x}/"], mode: hard, max_bytes: 1000, overrides: [{match: tiny, max_bytes: 20}, {match: huge, max_bytes: 1MB}]}]`,
		Options{MaxGroupSeries: 2})
	f.put(map[string]int{"/tiny/k": 19, "/huge/k": 5000, "/a/k": 100, "/b/k": 800, "/c/k": 300})
	f.refuse("/a/big", 2000)
	f.refuse("/new/big", 2000)
	body := f.expectSeries(`group_bytes{group="t/tiny"} 19`, `group_bytes{group="t/b"} 800`, `groups_omitted 3`,
		`violations_total{action="rejected",group="t/a"} 1`, `violations_total{action="rejected",group="t/new"} 1`)
	if n := strings.Count(body, "quotaproxy_group_bytes{"); n != 2 {
		t.Errorf("%d groups have series, want 2", n)
	}
}

func TestHistoryHasSeriesBesideTheFullest(t *testing.T) {
	f := start(t, `quotas: [{name: t, prefixes: ["/{x}/"], mode: hard, max_bytes: 1000}]`, Options{MaxGroupSeries: 2})
	f.put(map[string]int{"/a/k": 900, "/b/k": 800, "/c/k": 100, "/gone/k": 500, "loose": 300})
	if _, err := f.etcd.Client.Delete(t.Context(), "/gone/k"); err != nil {
		t.Fatal(err)
	}
	f.put(map[string]int{"/c/k": 100, "loose": 10})
	f.refuse("/a/more", 200)
	body := f.expectSeries(`group_history_bytes{group="t/a"} 0`, `group_history_bytes{group="t/gone"} 507`, `group_history_bytes{group="(ungrouped)"} 300`,
		`group_heavy{group="t/gone"} 0`, `limit_violations_total{action="rejected",group="t/a",limit="max_bytes"} 1`,
		`etcd_database_contents_bytes{part="live"} 1810`, `etcd_database_contents_bytes{part="history"} 907`,
		`etcd_alarm{alarm="NOSPACE"} 0`, `etcd_compact_revision 0`, `etcd_member_answers{member="default"} 1`,
		`brake_hard 0`, `brake_tight 0`, `brake_blind 0`)
	if n := strings.Count(body, "quotaproxy_group_history_bytes{"); n != 4 {
		t.Errorf("%d groups have a series for history, want 4", n)
	}

	f.link.Cut()
	f.await("/api/v1/usage", http.StatusOK, `"old":true`)
	f.expectSeries(`etcd_member_answers{member="default"} 0`, `brake_blind 1`, `etcd_database_contents_bytes{part="history"} 907`)
}

func BenchmarkScrape10000Groups(b *testing.B) {
	enforcer := enforce.New(enforce.Options{Rules: compile(b, sampleRules), Replicas: 1, Log: zap.NewNop()})
	index := accounting.NewIndex()
	for i := range 10000 {
		index.Set(fmt.Appendf(nil, "/t/%05d/k", i), accounting.Entry{Size: int64(10 + i%900), ModRevision: 1})
	}
	enforcer.Replace(index, 1)
	registry := prometheus.NewRegistry()
	if _, err := New(Options{Enforcer: enforcer, Registry: registry, MaxGroupSeries: 2000}); err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	for b.Loop() {
		if _, err := registry.Gather(); err != nil {
			b.Fatal(err)
		}
	}
}
