package kube

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	statusWrites *prometheus.CounterVec
	eventWrites  *prometheus.CounterVec
	reviews      *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer, connected func() bool) metrics {
	factory := promauto.With(registerer)
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "quotaproxy_apiserver_connected",
		Help: "1 while the ResourceQuotas and Namespaces that the rules need are being watched, 0 while what was last read stays in force.",
	}, func() float64 {
		if connected() {
			return 1
		}
		return 0
	})
	return metrics{
		statusWrites: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_apiserver_status_writes_total",
			Help: "Writes of usage to a ResourceQuota's status, by result: written, conflict or failed.",
		}, []string{"result"}),
		eventWrites: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_apiserver_event_writes_total",
			Help: "Attempts to create a Warning Event, by result: written, needless (another replica was first, or the namespace is going) or failed.",
		}, []string{"result"}),
		reviews: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_webhook_reviews_total",
			Help: "Admission reviews, by result: allowed, warned, denied or invalid.",
		}, []string{"result"}),
	}
}
