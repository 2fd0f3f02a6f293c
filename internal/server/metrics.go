package server

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type reloadMetrics struct {
	successful, invalid, replicas prometheus.Gauge
	successes, failures, lost     prometheus.Counter
}

func newReloadMetrics(registerer prometheus.Registerer) reloadMetrics {
	factory := promauto.With(registerer)
	reloads := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "quotaproxy_config_reloads_total",
		Help: "Reloads of the configuration file.",
	}, []string{"result"})
	m := reloadMetrics{
		successes: reloads.WithLabelValues("success"),
		failures:  reloads.WithLabelValues("failure"),
		successful: factory.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_config_reload_successful",
			Help: "0 if the last reload of the configuration file failed and older rules are in force, else 1.",
		}),
		invalid: factory.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_stored_rules_invalid",
			Help: "Keys under /quotaproxy/ that are malformed and skipped.",
		}),
		replicas: factory.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_replicas",
			Help: "The setting replicas: how many proxies should be running. 1 if it is not set.",
		}),
		lost: factory.NewCounter(prometheus.CounterOpts{
			Name: "quotaproxy_stored_rules_deleted_total",
			Help: "Stored rules and overrides that disappeared from etcd other than by expiring.",
		}),
	}
	m.successful.Set(1)
	return m
}

// exportSettings gives the alerts the settings that they compare with.
func (s *Server) exportSettings() {
	promauto.With(s.registry).NewGauge(prometheus.GaugeOpts{
		Name: "quotaproxy_max_connections",
		Help: "The setting limits.max_connections.",
	}).Set(float64(s.Config.Limits.MaxConnections))
	s.metrics.replicas.Set(float64(max(s.Config.Replicas, 1)))
}

func (m reloadMetrics) reloaded(ok bool) {
	if ok {
		m.successful.Set(1)
		m.successes.Inc()
	} else {
		m.successful.Set(0)
		m.failures.Inc()
	}
}
