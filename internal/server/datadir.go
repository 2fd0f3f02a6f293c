package server

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting/checkpoint"
	"github.com/quotaproxy/quotaproxy/internal/activity"
)

// diskPatience is how long a start or a stop waits for the disk. It is several
// times what a checkpoint of a million keys takes.
const diskPatience = 10 * time.Second

// startDataDir restores what an earlier run saved, and keeps saving. It returns
// the id of the cluster that the restored ledger is of, or 0.
//
// A call into a hung disk cannot be interrupted, so one goroutine makes them all,
// and offers the start what it has read. What comes too late is dropped, since the
// ledger is by then being built from etcd. Saving begins whenever the disk answers.
func (s *Server) startDataDir(source checkpoint.Source) (clusterID uint64, err error) {
	dir := s.Config.DataDir
	if dir == "" {
		return 0, nil
	}
	starting, started := context.WithTimeout(context.Background(), diskPatience)
	defer started()
	offers := make(chan func())
	offer := func(take func()) {
		select {
		case offers <- take:
		case <-starting.Done():
		}
	}
	s.background(func(ctx context.Context) {
		store, locked := checkpoint.Open(dir, s.Log)
		if locked != nil {
			s.Log.Error("cannot use data_dir", zap.Error(locked))
			offer(func() { err = fmt.Errorf("data_dir: %w", locked) })
			close(offers)
			return
		}
		defer store.Close()
		s.registry.MustRegister(store)
		saved := activity.Read(dir, s.Log)
		offer(func() { s.enforcer.Remember(saved) })
		if state, id, ok := store.Load(); ok {
			offer(func() { s.enforcer.Restore(state); clusterID = id })
		}
		close(offers)

		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { s.enforcer.Activity().Keep(ctx, dir) })
		store.Run(ctx, source)
	})
	for {
		select {
		case take, more := <-offers:
			if !more {
				return clusterID, err
			}
			take()
		case <-starting.Done():
			s.Log.Warn("starting without waiting for a disk that does not answer", zap.String("data_dir", dir), zap.Duration("waited", diskPatience))
			return clusterID, err
		}
	}
}
