package server

import (
	"context"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/accounting/checkpoint"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
	"github.com/quotaproxy/quotaproxy/internal/database"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// startLedger starts what keeps the enforcer informed: the rules, the checkpoint
// and the follower.
func (s *Server) startLedger() error {
	cfg := s.Config
	fileRules, err := keyspace.Compile(cfg.Rules())
	if err != nil {
		return err
	}
	sampler := database.NewSampler(s.etcd, func() int64 { return s.enforcer.Policy().Database.Quota })
	s.onStop(sampler.Close)
	s.enforcer = enforce.New(enforce.Options{
		Rules: fileRules, WatchOnly: cfg.WatchOnly(),
		Replicas: cfg.Replicas, RejectWhenStale: rejects(cfg), Sample: sampler.Sample, Moving: s.etcd.Moving, Log: s.Log,
	})
	s.enforcer.SetDatabase(cfg.Brake())
	store, clusterID, err := s.openCheckpoint()
	if err != nil {
		return err
	}
	if store != nil { // which has locked the directory
		s.enforcer.Remember(cfg.DataDir)
		s.background(func(ctx context.Context) { s.enforcer.Activity().Keep(ctx, cfg.DataDir) })
	}
	storedChanged := make(chan struct{}, 1)
	f := follower.New(follower.Options{
		Conn: s.etcd.Own(), Sink: s.enforcer, Log: s.Log, ClusterID: clusterID, AuditInterval: cfg.AuditInterval,
		RulesChanged: func() { signal(storedChanged) }, Registerer: s.registry, User: s.etcd.User(),
	})

	s.background(func(ctx context.Context) { s.enforcer.Run(ctx, f) })
	s.background(s.followFile)
	s.background(s.advise)
	s.background(func(ctx context.Context) {
		// Stored rules come first: a ledger that was fresh without them would
		// enforce the wrong limits, and set floors by them.
		if s.loadStored(ctx); ctx.Err() != nil {
			return
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { s.followStored(ctx, storedChanged) })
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
