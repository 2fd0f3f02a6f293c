package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting/checkpoint"
	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// diskPatience is how long a start or a stop waits for the disk. It is several
// times what a checkpoint of a million keys takes.
const diskPatience = 10 * time.Second

// startDataDir restores what an earlier run saved, and keeps saving. It returns
// the id of the cluster that the restored ledger is of, or 0.
//
// A call into a hung disk cannot be interrupted, so one goroutine makes them all,
// and offers the start what it has read. What comes too late is dropped, since the
// ledger is by then being built from etcd. Saving begins whenever the disk answers,
// or another proxy lets go of the directory.
func (s *Server) startDataDir(source checkpoint.Source) (clusterID uint64, err error) {
	dir := s.Config.DataDir
	if config.IsOff(dir) {
		return 0, nil
	}
	if dir == "" {
		if dir, err = s.defaultDataDir(); err != nil {
			s.cannotSave(err)
			return 0, nil
		}
	}
	s.unsaved.Store(new(func() error { return fmt.Errorf("%s does not answer", dir) })) // until it does
	starting, goOn := context.WithTimeout(context.Background(), diskPatience)
	defer goOn()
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
			s.cannotSave(locked)
			if s.Config.DataDir != "" { // a default that is taken costs only the checkpoint
				offer(func() { err = fmt.Errorf("data_dir: %w", locked) })
			}
			goOn()
		}
		for ; locked != nil; store, locked = checkpoint.Open(dir, s.Log) {
			if !nap.For(ctx, time.Second) {
				return
			}
		}
		defer store.Close()
		s.registry.MustRegister(store)
		saved := activity.Read(dir, s.Log)
		offer(func() { s.enforcer.Remember(saved) })
		if state, id, ok := store.Load(); ok {
			offer(func() { s.enforcer.Restore(state); s.enforcer.OfCluster(id); clusterID = id })
		}
		s.unsaved.Store(new(store.Problem))
		goOn()

		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { s.enforcer.Activity().Keep(ctx, dir) })
		store.Run(ctx, source)
	})
	for {
		select {
		case take := <-offers:
			take()
		case <-starting.Done():
			if errors.Is(starting.Err(), context.DeadlineExceeded) {
				s.Log.Warn("starting without waiting for a disk that does not answer", zap.String("data_dir", dir), zap.Duration("waited", diskPatience))
			}
			return clusterID, err
		}
	}
}

func (s *Server) cannotSave(cause error) {
	s.Log.Warn("cannot keep the checkpoint; quotas still hold, but a restart will scan etcd", zap.Error(cause))
	s.unsaved.Store(new(func() error { return cause }))
}
