package proxy

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// noteCompaction counts and logs a compaction that etcd has accepted. One caller
// compacts for every tenant, and etcd's own log does not say who it was.
func (s *Server) noteCompaction(c *call) {
	var request pb.CompactionRequest
	_ = c.request.decode(&request) // etcd has just read it
	name := ""
	if cert := c.caller.cert; cert != nil {
		name = keyspace.Escape([]byte(cert.Subject.CommonName))
	}
	s.metrics.compactions.WithLabelValues(name).Inc()
	s.log.Info("a client compacted etcd",
		zap.Int64("revision", request.Revision), zap.String("caller", name), zap.Stringer("address", c.caller.address))
}
