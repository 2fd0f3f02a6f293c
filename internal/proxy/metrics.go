package proxy

import (
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type metrics struct {
	requests           *prometheus.CounterVec
	duration           *prometheus.HistogramVec
	streams            prometheus.Gauge
	connections        prometheus.Gauge
	refusedConnections prometheus.Counter
	cutConnections     *prometheus.CounterVec
	waitingReplies     prometheus.Gauge
	panics             prometheus.Counter
	compactions        *prometheus.CounterVec
}

func newMetrics() *metrics {
	return &metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_requests_total",
			Help: "Calls and streams that have ended, by method and gRPC code.",
		}, []string{"method", "code"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "quotaproxy_request_duration_seconds",
			Help:    "Time to answer a unary call, etcd's time included.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 16),
		}, []string{"method"}),
		streams: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_open_streams",
			Help: "Streams being relayed, such as watches and lease keepalives.",
		}),
		connections: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_open_connections",
			Help: "Open client connections.",
		}),
		refusedConnections: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "quotaproxy_refused_connections_total",
			Help: "Connections closed because limits.max_connections was reached.",
		}),
		cutConnections: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_cut_connections_total",
			Help: "Open connections that were closed to make room for others, by the setting under limits.",
		}, []string{"limit"}),
		waitingReplies: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_waiting_replies",
			Help: "Replies that wait for room in limits.max_reply_memory.",
		}),
		panics: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "quotaproxy_panics_total",
			Help: "Panics recovered while serving a request.",
		}),
		compactions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_compactions_total",
			Help: "Compactions through this replica, by the CN of the caller's certificate.",
		}, []string{"caller"}),
	}
}

func (m *metrics) register(r prometheus.Registerer, s *Server) error {
	for _, limit := range []string{"max_connections", "max_calls", "max_reply_memory"} {
		m.cutConnections.WithLabelValues(limit) // so that an alert sees the first
	}
	if r == nil {
		return nil
	}
	for _, c := range []prometheus.Collector{
		m.requests, m.duration, m.streams, m.connections, m.refusedConnections, m.cutConnections, m.waitingReplies, m.panics, m.compactions,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "quotaproxy_reply_memory_bytes",
			Help: "Bytes that replies have claimed, out of limits.max_reply_memory.",
		}, s.budget.inUse),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "quotaproxy_open_calls",
			Help: "Open calls and streams, out of limits.max_calls.",
		}, s.origins.openCalls),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "quotaproxy_waiting_requests",
			Help: "Large requests that wait for their turn to be read, and so are in no group yet.",
		}, func() float64 { return waitingRequests(s.tiers) }),
	} {
		if err := r.Register(c); err != nil {
			return err
		}
	}
	return nil
}

func (m *metrics) count(of method, err error) {
	code := status.Code(err)
	if code > codes.Unauthenticated { // the last that gRPC defines
		code = codes.Unknown
	}
	m.requests.WithLabelValues(of.label, code.String()).Inc()
}
