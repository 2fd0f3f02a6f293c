package admin

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

const sampleRules = `
quotas:
  - {name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: 1000, reserve: 0}
  - {name: namespaces, kubernetes: {prefix: /registry}}
`

func TestUsageKeepsItsShape(t *testing.T) {
	f := start(t, sampleRules, Options{})
	f.put(map[string]int{"/t/acme/a": 900, "/registry/pods/a/p": 50, "/loose": 10})
	f.refuse("/t/acme/b", 500)
	f.refuse("/t/absent/b", 5000)

	f.expect("/api/v1/usage", http.StatusOK, `{"revision":2,"stale":false,"all_warn":false,"total":{"bytes":960,"keys":3},"ungrouped":{"bytes":10,"keys":1},"limits":{"bytes":1000,"unlimited_groups":1,`)
	f.expect("/api/v1/usage", http.StatusOK, `"quota_bytes":2147483648}`)
	f.expect("/api/v1/usage", http.StatusOK, `{"name":"tenants/acme","mode":"hard","state":"warning","bytes":900,"keys":1,"max_bytes":1000,"max_keys":null,`+
		`"limit_source":"rule","reserve_bytes":0,"reserve_used_bytes":0,"written_bytes":900,"warned":0,"rejected":1`)
	if groups := get[api.Usage](f, "/api/v1/usage").Groups; len(groups) != 2 {
		t.Errorf("got %+v, want only the two groups that hold keys", groups)
	}
	for _, query := range []string{"", "?group=tenants/", "?group=tenants/absent"} {
		f.expect("/api/v1/usage"+query, http.StatusOK, `"empty_groups":[{"name":"tenants/absent","mode":"hard","state":"ok","bytes":0,"keys":0,"max_bytes":1000,`)
	}
	f.expect("/api/v1/top?group=tenants/absent", http.StatusOK, `{"largest":[],"hottest":[],"running_seconds":`)
}

func TestTopKnowsEveryPseudoGroupThatUsageLists(t *testing.T) {
	f := start(t, sampleRules, Options{})
	f.put(map[string]int{"/calico/a": 50, "/t/acme/a": 900})
	f.enforcer.Loads().Add([]byte("(ungrouped)/read"), activity.Load{Requests: 1})
	f.expect("/api/v1/usage", http.StatusOK, `"name":"(ungrouped)/read"`)
	f.expect("/api/v1/top?group=(ungrouped)/read", http.StatusOK, `{"largest":[],`)
	f.expect("/api/v1/top?group=(ungrouped)", http.StatusOK, `{"largest":[{"key":"/calico/a","bytes":50}],`)
	f.expect("/api/v1/top?group=(ungrouped)/never", http.StatusNotFound, "no group")
}

func TestUsageOfOneGroup(t *testing.T) {
	f := start(t, sampleRules, Options{})
	f.put(map[string]int{"/registry/pods/a/p": 50, "/registry/\x1b/a/s": 70, "/registry/events/a/e": 30, "/registry/pods/a-b/p": 40})
	groups := get[api.Usage](f, "/api/v1/usage?group=namespaces/a").Groups
	if len(groups) != 2 || groups[1].Name != "namespaces/a/events" {
		t.Fatalf("got %+v, want the namespace and its events", groups)
	}
	want := []api.Part{{Name: "%1B", Amount: api.Amount{Bytes: 70, Keys: 1}}, {Name: "pods", Amount: api.Amount{Bytes: 50, Keys: 1}}}
	if diff := cmp.Diff(want, groups[0].Resources); diff != "" {
		t.Error(diff)
	}
}

func TestBinaryKeys(t *testing.T) {
	f := start(t, sampleRules, Options{})
	f.put(map[string]int{"/t/\xff/\x00%": 100, "/t/b/k": 200})
	want := api.Top{
		Largest: []api.KeySize{{Key: "/t/%FF/%00%25", Bytes: 100}},
		Hottest: []api.KeyWrites{{Key: "/t/%FF/%00%25", Writes: 2, WrittenBytes: 200}},

		WrittenBytes: 200,
		Writers:      []api.Writer{{Elsewhere: true, Writes: 2, WrittenBytes: 200}},
	}
	f.put(map[string]int{"/t/\xff/\x00%": 100})
	if diff := cmp.Diff(want, get[api.Top](f, "/api/v1/top?group=tenants/%25FF"),
		cmpopts.IgnoreFields(want, "RunningSeconds"), cmpopts.IgnoreFields(api.Writer{}, "SecondsAgo")); diff != "" {
		t.Error(diff)
	}
	f.expect("/api/v1/explain?key=/t/%FF/%00%25", http.StatusOK,
		`{"key":"/t/%FF/%00%25","stored":{"bytes":100,"mod_revision":3,"terminating":false},"groups":[{"name":"tenants/%FF"`)
}

func TestBadRequestsNameTheCause(t *testing.T) {
	f := start(t, sampleRules, Options{})
	for target, cause := range map[string]string{
		"/api/v1/usage?consistent=maybe": "want true or false",
		"/api/v1/usage?consistency=true": `unknown parameter \"consistency\"`,
		"/api/v1/usage?group=a&group=b":  "more than once",
		"/api/v1/explain?key=%zz":        "invalid URL escape",
		"/api/v1/explain":                "key is required",
		"/api/v1/top?limit=0":            "from 1 to 1000",
		"/api/v1/top?limit=1001":         "from 1 to 1000",
		"/api/v1/top?limit=ten":          "from 1 to 1000",
	} {
		f.expect(target, http.StatusBadRequest, cause)
	}
	f.expect("/api/v1/usage?group=nobody", http.StatusNotFound, "no group")
	f.expect("/api/v1/top?group=nobody", http.StatusNotFound, "no group")
	f.expect("/api/v2/usage", http.StatusNotFound, "no route")
	for _, target := range []string{"/", "/api/v1/usage", "/api/v1/rules", "/metrics"} {
		if w := f.request(http.MethodPost, target); w.Code != http.StatusMethodNotAllowed {
			t.Errorf("POST %s: %d", target, w.Code)
		}
	}
}

func TestReadiness(t *testing.T) {
	f := prepare(t, sampleRules, Options{})
	f.expect("/livez", http.StatusOK, "ok")
	f.expect("/readyz", http.StatusServiceUnavailable, "has not caught up")
	f.expect("/api/v1/usage", http.StatusServiceUnavailable, "not built yet")
	f.expect("/metrics", http.StatusOK, "quotaproxy_ledger_stale 1")
	f.follow()

	f.link.Cut()
	f.await("/readyz", http.StatusServiceUnavailable, "etcd does not answer")
	f.expect("/livez", http.StatusOK, "ok")
	f.expect("/api/v1/usage", http.StatusOK, `"stale":true`)
	f.link.Resume()
	f.await("/readyz", http.StatusOK, "ok")

	f.draining.Store(true)
	f.expect("/readyz", http.StatusServiceUnavailable, "shutting down")
}

func TestPprofNeedsItsSetting(t *testing.T) {
	prepare(t, sampleRules, Options{}).expect("/debug/pprof/heap", http.StatusNotFound, "")
	prepare(t, sampleRules, Options{Pprof: true}).expect("/debug/pprof/goroutine?debug=1", http.StatusOK, "goroutine profile")
}

func TestEveryFileOfThePageIsServed(t *testing.T) {
	f := prepare(t, sampleRules, Options{})
	files, err := page.ReadDir("page")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		target := "/page/" + file.Name()
		if file.Name() == "index.html" {
			target = "/"
		}
		if w := f.request(http.MethodGet, target); w.Code != http.StatusOK || w.Header().Get("Content-Security-Policy") != contentSecurityPolicy {
			t.Errorf("GET %s: %d %v", target, w.Code, w.Header())
		}
	}
}

func TestWalksAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, release := newTurns(maxWaitingWalks), make(chan struct{})
		ctx, cancel := context.WithCancel(t.Context())
		var running atomic.Int32
		var wg sync.WaitGroup
		for range 1 + maxWaitingWalks {
			wg.Go(func() { w.do(ctx, func() *failure { running.Add(1); <-release; return nil }) })
		}
		synctest.Wait()
		if failed := w.do(ctx, func() *failure { return nil }); failed == nil || failed.status != http.StatusTooManyRequests {
			t.Errorf("one walk too many got %+v", failed)
		}
		cancel()
		synctest.Wait()
		close(release)
		wg.Wait()
		if running.Load() != 1 {
			t.Errorf("%d walks ran, want 1: the others waited and then gave up", running.Load())
		}
		if failed := w.do(t.Context(), func() *failure { return nil }); failed != nil {
			t.Errorf("a later walk got %+v", failed)
		}
	})
}
