package server

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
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
		Replicas: cfg.Replicas, WhenStale: stalePolicies[cfg.WhenStale], Sample: sampler.Sample, Moving: s.etcd.Moving, Log: s.Log,
	})
	s.enforcer.SetDatabase(cfg.Brake())
	var running atomic.Pointer[follower.Follower]
	clusterID, err := s.startDataDir(func() (accounting.State, uint64, bool) {
		f := running.Load()
		if f == nil {
			return accounting.State{}, 0, false
		}
		id := f.ClusterID() // first: a newer ledger under an older id is merely rebuilt
		state, ok := s.enforcer.State()
		return state, id, ok
	})
	if err != nil {
		return err
	}
	storedChanged := make(chan struct{}, 1)
	f := follower.New(follower.Options{
		Conn: s.etcd.Own(), Sink: s.enforcer, Log: s.Log, ClusterID: clusterID, AuditInterval: cfg.AuditInterval,
		RulesChanged: func() { signal(storedChanged) }, Found: s.enforcer.OfCluster, Registerer: s.registry, User: s.etcd.User(),
	})
	running.Store(f)

	s.background(func(ctx context.Context) { s.enforcer.Run(ctx, f) })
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
	return nil
}
