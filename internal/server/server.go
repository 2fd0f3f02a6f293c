// Package server puts the parts of a running proxy together, starts them in the
// order in which they depend on each other, reloads its rules and settings, and
// stops the parts in reverse.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/database"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/nap"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// Options configures Start. Only Config is required.
type Options struct {
	Config *config.Config
	// File is what OpenFile loaded Config from. With none, nothing is reloaded.
	File *File
	// StateDir holds the default data_dir. With none, nothing is saved unless Config names a directory.
	StateDir string

	Log   *zap.Logger
	Level *zap.AtomicLevel // follows log.level across reloads
}

// Server is a running proxy.
type Server struct {
	Options
	registry *prometheus.Registry
	etcd     *upstream.Cluster
	enforcer *enforce.Enforcer

	reclaiming *database.Journal
	misfits    misfits

	sources     sources
	metrics     reloadMetrics
	reloadAsked chan struct{}
	judged      chan struct{}             // a reload has ended
	rejected    atomic.Pointer[rejection] // nil while the file is in force

	unsaved atomic.Pointer[func() error] // tells why no checkpoint is saved; nil if none is wanted

	clientAddr, adminAddr net.Addr
	draining              atomic.Bool
	failed                chan error
	stops                 []func()
	stopOnce              sync.Once
	stopBy                time.Time // when Stop no longer waits for background loops
}

// Start returns once the listeners are open. It does not wait for etcd.
func Start(o Options) (*Server, error) {
	if o.Log == nil {
		o.Log = zap.NewNop()
	}
	s := &Server{
		Options: o, registry: prometheus.NewRegistry(), failed: make(chan error, 1),
		reloadAsked: make(chan struct{}, 1), judged: make(chan struct{}, 1),
	}
	s.sources.config, s.metrics = o.Config, newReloadMetrics(s.registry)
	s.exportSettings()
	s.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, start := range []func() error{s.connect, s.startLedger, s.startFile, s.startReclaim, s.startMisfits, s.startAdmin, s.startKube, s.startProxy} {
		if err := start(); err != nil {
			s.Stop()
			return nil, err
		}
	}
	return s, nil
}

// ClientAddr returns the address on which etcd's clients are served, or nil if listen is off.
func (s *Server) ClientAddr() net.Addr { return s.clientAddr }

// AdminAddr returns the admin listener's address, or nil if there is none.
func (s *Server) AdminAddr() net.Addr { return s.adminAddr }

// Enforcer returns the server's enforcer.
func (s *Server) Enforcer() *enforce.Enforcer { return s.enforcer }

// Failed delivers the error of a listener that has stopped by itself.
func (s *Server) Failed() <-chan error { return s.failed }

// Stop turns unready, lets calls finish for up to shutdown_timeout, and saves
// the checkpoint.
func (s *Server) Stop() {
	s.stopOnce.Do(func() {
		s.draining.Store(true)
		for _, stop := range slices.Backward(s.stops) {
			stop()
		}
		if !s.stopBy.IsZero() && time.Now().After(s.stopBy) {
			s.Log.Warn("stopped without waiting for a disk that does not answer: the last save may be lost", zap.Duration("waited", diskPatience))
		}
	})
}

func (s *Server) onStop(stop func()) { s.stops = append(s.stops, stop) }

// background runs a loop until its turn comes in Stop. A loop that is stuck on a
// hung disk cannot be interrupted, so Stop gives all of them diskPatience together.
func (s *Server) background(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		run(ctx)
	}()
	s.onStop(func() {
		cancel()
		if s.stopBy.IsZero() {
			s.stopBy = time.Now().Add(diskPatience)
		}
		nap.Until(context.Background(), ended, s.stopBy)
	})
}

// serve runs a listener's loop, and reports it if that ends before Stop.
func (s *Server) serve(name string, loop func() error) {
	go func() {
		if err := loop(); !s.draining.Load() {
			select {
			case s.failed <- errors.Join(fmt.Errorf("the %s listener stopped", name), err):
			default:
			}
		}
	}()
}

func (s *Server) connect() (err error) {
	if s.etcd, err = upstream.Open(s.Config.Etcd, s.Log); err == nil {
		s.onStop(func() { _ = s.etcd.Close() })
	}
	return err
}

// problems says what an operator should mend, beyond what the enforcer knows. It
// leaves out why a file was rejected, since that quotes the file.
func (s *Server) problems() (texts []string) {
	if s.rejected.Load() != nil {
		texts = append(texts, `The configuration file was rejected, so the last good one is in force. The log says why.`)
	}
	if why := s.unsaved.Load(); why != nil {
		if err := (*why)(); err != nil {
			texts = append(texts, fmt.Sprintf("No checkpoint is being saved, so a restart would forget the week's figures, who is heavy and which reserves are spent: %v.", err))
		}
	}
	return append(texts, s.findMisfits()...)
}
