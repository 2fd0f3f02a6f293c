package server

import (
	"context"

	"github.com/quotaproxy/quotaproxy/internal/database"
)

// startReclaim runs whether or not database.reclaim is on, since a reload may change that.
func (s *Server) startReclaim() error {
	s.reclaiming = database.NewJournal(s.Log, s.registry)
	s.background(func(ctx context.Context) { database.Automate(ctx, s.etcd, s.reclaimSettings, s.reclaiming) })
	return nil
}

func (s *Server) reclaimSettings() database.Settings {
	s.sources.Lock()
	reclaim := s.sources.config.Database.Reclaim
	s.sources.Unlock()
	if !reclaim.Auto {
		return database.Settings{}
	}
	all, _ := s.enforcer.Present("")
	return database.Settings{
		Auto: true, Keep: reclaim.Kept(), Clients: !s.Config.WatchOnly(),
		Brake: s.enforcer.Policy().Brake(), Tight: s.enforcer.Brake().Tight, Live: all.Weight.Live,
	}
}
