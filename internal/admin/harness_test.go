package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
	"github.com/quotaproxy/quotaproxy/internal/database"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// fixture is a Handler over a ledger that follows a real etcd.
type fixture struct {
	*Handler
	t        *testing.T
	etcd     *etcdtest.Etcd
	link     *etcdtest.Link
	registry *prometheus.Registry
	draining atomic.Bool
	follow   func()
}

func compile(t testing.TB, yaml string) *keyspace.Rules {
	t.Helper()
	cfg, err := config.Parse([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := keyspace.Compile(cfg.Rules())
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

// prepare leaves the ledger unbuilt until follow is called.
func prepare(t *testing.T, yaml string, options Options) *fixture {
	t.Helper()
	f := &fixture{t: t, etcd: etcdtest.Start(t), registry: prometheus.NewPedanticRegistry()}
	f.link = etcdtest.NewLink(t, f.etcd.URL)
	conn := etcdtest.Conn(t, f.link.URL)
	cluster, err := upstream.Dial(upstream.Client{Endpoints: []string{f.link.URL}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cluster.Close() })
	sampler := database.NewSampler(cluster, func() int64 { return 0 })
	t.Cleanup(sampler.Close)
	enforcer := enforce.New(enforce.Options{Rules: compile(t, yaml), Replicas: 1, Sample: sampler.Sample, Log: zap.NewNop()})
	options.Enforcer, options.Registry, options.Draining = enforcer, f.registry, f.draining.Load
	if f.Handler, err = New(options); err != nil {
		t.Fatal(err)
	}
	f.follow = func() {
		source := follower.New(follower.Options{Conn: conn, Sink: enforcer, Log: zap.NewNop()})
		var wg sync.WaitGroup
		wg.Go(func() { source.Run(t.Context()) })
		wg.Go(func() { enforcer.Run(t.Context(), source) })
		t.Cleanup(wg.Wait)
		f.await("/readyz", http.StatusOK, "ok")
	}
	return f
}

func start(t *testing.T, yaml string, options Options) *fixture {
	t.Helper()
	f := prepare(t, yaml, options)
	f.follow()
	return f
}

// put stores keys that take exactly the given sizes, and lets the ledger see them.
func (f *fixture) put(sizes map[string]int) {
	f.t.Helper()
	var ops []clientv3.Op
	for key, size := range sizes {
		ops = append(ops, clientv3.OpPut(key, strings.Repeat("x", size-len(key))))
	}
	for batch := range slices.Chunk(ops, 128) {
		if _, err := f.etcd.Client.Txn(f.t.Context()).Then(batch...).Commit(); err != nil {
			f.t.Fatal(err)
		}
	}
	f.await("/api/v1/usage?consistent=true", http.StatusOK, "revision")
}

func (f *fixture) refuse(key string, size int) {
	f.t.Helper()
	verdict, err := f.enforcer.Admit(f.t.Context(), &enforce.Op{Kind: enforce.Put, Key: []byte(key), Value: make([]byte, size)}, nil)
	refusal, ok := errors.AsType[*enforce.Refusal](verdict.Then)
	if err != nil || !ok {
		f.t.Fatalf("put %s: %v, %v; want a refusal", key, verdict.Then, err)
	}
	f.enforcer.Delivered(refusal)
	verdict.NotWritten()
}

func (f *fixture) request(method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	f.ServeHTTP(w, httptest.NewRequestWithContext(f.t.Context(), method, target, nil))
	return w
}

func (f *fixture) check(target string, status int, text string) error {
	if w := f.request(http.MethodGet, target); w.Code != status || !strings.Contains(w.Body.String(), text) {
		return fmt.Errorf("GET %s: %d %.500s; want %d with %q", target, w.Code, w.Body, status, text)
	}
	return nil
}

func (f *fixture) expect(target string, status int, text string) {
	f.t.Helper()
	if err := f.check(target, status, text); err != nil {
		f.t.Error(err)
	}
}

func (f *fixture) await(target string, status int, text string) {
	f.t.Helper()
	etcdtest.Eventually(f.t, target, func() error { return f.check(target, status, text) })
}

func get[T any](f *fixture, target string) (answer T) {
	f.t.Helper()
	w := f.request(http.MethodGet, target)
	if err := json.Unmarshal(w.Body.Bytes(), &answer); err != nil || w.Code != http.StatusOK {
		f.t.Fatalf("GET %s: %d %s: %v", target, w.Code, w.Body, err)
	}
	return answer
}
