package server

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
	"github.com/quotaproxy/quotaproxy/internal/survey"
)

// advise warns of each hard plain rule when it comes to cover Kubernetes keys.
// That can be long after the rule was loaded, since a cluster may start later.
func (s *Server) advise(ctx context.Context) {
	var warned []string
	for {
		var found []keyspace.Rule
		pause := time.Second
		if index, _ := s.enforcer.Snapshot(); index != nil {
			found, pause = survey.KubernetesRules(index), time.Minute
		}
		names := s.enforcer.Policy().HardOverKubernetes(found)
		for _, name := range names {
			if !slices.Contains(warned, name) {
				s.Log.Warn("a hard plain rule covers Kubernetes keys", zap.String("rule", name), zap.String("advice", keyspace.PlainOverKubernetes))
			}
		}
		warned = names
		if !nap.Until(ctx, s.rulesApplied, time.Now().Add(pause)) {
			return
		}
	}
}
