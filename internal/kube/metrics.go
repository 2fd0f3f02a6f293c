package kube

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	connected    prometheus.Gauge
	statusWrites *prometheus.CounterVec
	reviews      *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	return metrics{
		connected: factory.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_apiserver_connected",
			Help: "1 while ResourceQuotas are being watched, 0 while the last limits read stay in force.",
		}),
		statusWrites: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_apiserver_status_writes_total",
			Help: "Writes of usage to a ResourceQuota's status, by result: written, conflict or failed.",
		}, []string{"result"}),
		reviews: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_webhook_reviews_total",
			Help: "Admission reviews, by result: allowed, warned, denied or invalid.",
		}, []string{"result"}),
	}
}
