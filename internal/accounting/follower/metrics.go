package follower

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// The results of an audit.
const (
	auditClean    = "clean"
	auditRepaired = "repaired"
	auditFailed   = "failed"
)

type metrics struct {
	drift    prometheus.Gauge
	audits   *prometheus.CounterVec
	rebuilds *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	m := metrics{
		drift: factory.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_ledger_drift_keys",
			Help: "Keys that the last audit found to differ between the ledger and etcd, and repaired.",
		}),
		audits: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_ledger_audits_total",
			Help: "Comparisons of the ledger with a scan of etcd, by result: clean, repaired or failed.",
		}, []string{"result"}),
		rebuilds: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_ledger_rebuilds_total",
			Help: "Ledgers built from a scan of etcd, by reason: start, compacted, history, gap, backlog or drift.",
		}, []string{"reason"}),
	}
	// A series that starts at zero lets increase() see its first event.
	for _, result := range []string{auditClean, auditRepaired, auditFailed} {
		m.audits.WithLabelValues(result)
	}
	for _, why := range []reason{reasonStart, reasonCompacted, reasonHistory, reasonGap, reasonBacklog, reasonDrift} {
		m.rebuilds.WithLabelValues(string(why))
	}
	return m
}
