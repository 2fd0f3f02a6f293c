// Package admin serves the admin listener: the JSON API, health checks, metrics
// and the usage page. Nothing here changes the proxy or etcd.
package admin

import (
	"fmt"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/database"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// maxScrapes bounds the memory that concurrent requests for /metrics can take.
const maxScrapes = 8

// Options configure a Handler. Enforcer and Registry are required.
type Options struct {
	Enforcer *enforce.Enforcer
	// Registry is served at /metrics, and gains the group and ledger metrics.
	Registry *prometheus.Registry
	// Draining makes /readyz fail. Nil means never.
	Draining func() bool
	// Problems gives sentences for usage and the page to show. Nil means none.
	Problems func() []string
	// Reclaiming tells of automatic reclaiming. It may be nil.
	Reclaiming *database.Journal
	// MaxGroupSeries is the most groups that have series of their own. With 0, none has.
	MaxGroupSeries int
	Pprof          bool
	Log            *zap.Logger // nil discards
}

// Handler answers the admin listener's requests.
type Handler struct {
	enforcer *enforce.Enforcer
	draining func() bool
	problems func() []string
	walks    *turns // over every key
	reports  *turns // of every group
	mux      *http.ServeMux
	started  time.Time

	reclaiming *database.Journal
}

// New returns a Handler.
func New(o Options) (*Handler, error) {
	if o.Log == nil {
		o.Log = zap.NewNop()
	}
	h := &Handler{
		enforcer: o.Enforcer,
		draining: o.Draining,
		problems: o.Problems,
		walks:    newTurns(maxWaitingWalks),
		reports:  newTurns(maxWaitingReports),
		mux:      http.NewServeMux(),
		started:  time.Now(),

		reclaiming: o.Reclaiming,
	}
	if err := o.Registry.Register(&collector{enforcer: o.Enforcer, maxGroups: o.MaxGroupSeries}); err != nil {
		return nil, fmt.Errorf("register the group metrics: %w", err)
	}

	h.mux.Handle("GET /api/v1/usage", route(h.usage, "consistent", "group", "since", "sparklines"))
	h.mux.Handle("GET /api/v1/timeline", route(h.timeline, "consistent", "group", "since"))
	h.mux.Handle("GET /api/v1/top", route(h.top, "consistent", "group", "limit"))
	h.mux.Handle("GET /api/v1/explain", route(h.explain, "consistent", "key"))
	h.mux.Handle("GET /api/v1/find", route(h.find, "prefix"))
	h.mux.Handle("GET /api/v1/rules", route(h.rules))
	h.mux.HandleFunc("GET /api/", noRoute)
	h.mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	h.mux.HandleFunc("GET /readyz", h.readyz)
	h.mux.Handle("GET /metrics", promhttp.HandlerFor(o.Registry, promhttp.HandlerOpts{
		ErrorLog:            zap.NewStdLog(o.Log),
		ErrorHandling:       promhttp.ContinueOnError,
		MaxRequestsInFlight: maxScrapes,
	}))
	servePage(h.mux)
	if o.Pprof {
		h.mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		h.mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		h.mux.HandleFunc("GET /debug/pprof/symbol", pprof.Symbol)
		h.mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return h, nil
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	h.mux.ServeHTTP(w, r)
}

// readyz does not fail on a stale ledger: that is when_stale's decision, and
// taking every replica out of service would make the proxy the outage.
func (h *Handler) readyz(w http.ResponseWriter, _ *http.Request) {
	health := h.enforcer.Health()
	switch {
	case h.draining != nil && h.draining():
		http.Error(w, "not ready: shutting down", http.StatusServiceUnavailable)
	case !health.Built:
		http.Error(w, withCause("not ready: the ledger has not caught up with etcd yet", health.Cause), http.StatusServiceUnavailable)
	case !health.EtcdAnswers:
		http.Error(w, withCause("not ready: etcd does not answer", health.Cause), http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}

func withCause(text string, cause error) string {
	if cause == nil {
		return text
	}
	return text + ": " + cause.Error()
}
