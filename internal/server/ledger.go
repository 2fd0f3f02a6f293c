package server

import (
	"context"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/accounting/checkpoint"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/rules"
)

// startLedger starts what keeps the enforcer informed: the rules, the checkpoint
// and the follower.
func (s *Server) startLedger() error {
	cfg := s.Config
	fileRules, err := rules.Compile(cfg.Quotas)
	if err != nil {
		return err
	}
	s.enforcer = enforce.New(enforce.Options{Rules: fileRules, Replicas: cfg.Replicas, RejectWhenStale: rejects(cfg), Log: s.Log})
	user := s.etcd.User()
	s.rules, err = rules.NewLive(rules.Options{
		Config: cfg, Path: s.Path, Flags: s.Flags, Conn: s.etcd.Own(),
		Advise: func(err error) error { return follower.WithAdvice(err, user) },
		Apply:  s.enforcer.SetRules, Reloaded: s.reloaded, Log: s.Log, Registerer: s.registry,
	})
	if err != nil {
		return err
	}
	store, clusterID, err := s.openCheckpoint()
	if err != nil {
		return err
	}
	f := follower.New(follower.Options{
		Conn: s.etcd.Own(), Sink: s.enforcer, Log: s.Log, ClusterID: clusterID, AuditInterval: cfg.AuditInterval,
		RulesChanged: s.rules.Changed, Registerer: s.registry, User: user,
	})

	s.background(func(ctx context.Context) { s.enforcer.Run(ctx, f) })
	s.background(func(ctx context.Context) {
		// Stored rules come first: a ledger that was fresh without them would
		// enforce the wrong limits, and set floors by them.
		if s.rules.Load(ctx) != nil {
			return
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { s.rules.Run(ctx) })
		f.Run(ctx)
	})
	if store != nil {
		s.background(func(ctx context.Context) {
			store.Run(ctx, func() (accounting.State, uint64, bool) {
				// Read first: a newer ledger under an older id is merely rebuilt.
				id := f.ClusterID()
				state, ok := s.enforcer.State()
				return state, id, ok
			})
		})
	}
	return nil
}

func (s *Server) openCheckpoint() (store *checkpoint.Store, clusterID uint64, err error) {
	if s.Config.DataDir == "" {
		return nil, 0, nil
	}
	if store, err = checkpoint.Open(s.Config.DataDir, s.Log); err != nil {
		return nil, 0, fmt.Errorf("data_dir: %w", err)
	}
	s.onStop(func() {
		if err := store.Close(); err != nil {
			s.Log.Warn("the last checkpoint was not saved", zap.Error(err))
		}
	})
	s.registry.MustRegister(store)
	state, clusterID, ok := store.Load()
	if ok {
		s.enforcer.Restore(state)
	}
	return store, clusterID, nil
}

// Reload reads the configuration file again.
func (s *Server) Reload() { s.rules.Reload() }

// reloaded applies the settings, other than rules, that need no restart.
func (s *Server) reloaded(cfg *config.Config) {
	s.enforcer.SetStalePolicy(rejects(cfg))
	s.enforcer.SetReplicas(cfg.Replicas)
	if level, err := zap.ParseAtomicLevel(cfg.Log.Level); err == nil && s.Level != nil {
		s.Level.SetLevel(level.Level())
	}
}

func rejects(cfg *config.Config) bool { return cfg.WhenStale == "reject" }
