package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
	"github.com/quotaproxy/quotaproxy/internal/survey"
)

const (
	misfitInterval = 5 * time.Second
	// A look walks every key. Unless the rules change, the next one waits this many
	// times as long as it took, so that its share of a core is the same in any etcd.
	misfitRest = 500
)

// misfits is the last answer of survey.Misfits.
type misfits struct {
	mu       sync.Mutex
	texts    []string
	rules    *keyspace.Rules
	revision int64
	due      time.Time
}

// startMisfits keeps the log informed when nobody asks for usage.
func (s *Server) startMisfits() error {
	s.background(func(ctx context.Context) {
		for nap.For(ctx, misfitInterval) {
			s.findMisfits()
		}
	})
	return nil
}

// findMisfits says which rules misread the keys, and logs each finding once.
func (s *Server) findMisfits() []string {
	m := &s.misfits
	m.mu.Lock()
	defer m.mu.Unlock()
	start, rules := time.Now(), s.enforcer.Policy().Rules
	// Labels make new rules all the time, and have no bearing on a layout.
	same := m.rules != nil && (m.rules == rules || m.rules.WithLabels(rules.Labels()).SameGroups(rules))
	if same && (start.Before(m.due) || m.revision == s.enforcer.Health().Revision) {
		m.rules = rules
		return m.texts
	}
	var texts []string
	if survey.CanMisfit(rules) {
		index, revision := s.enforcer.Snapshot()
		if index == nil {
			return nil
		}
		texts, m.revision = survey.Misfits(rules, index), revision
	}
	for _, text := range texts {
		if !slices.Contains(m.texts, text) {
			s.Log.Warn("a rule does not fit the keys", zap.String("advice", text))
		}
	}
	m.texts, m.rules, m.due = texts, rules, time.Now().Add(misfitRest*time.Since(start))
	return texts
}
