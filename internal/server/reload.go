package server

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/nap"
	"github.com/quotaproxy/quotaproxy/internal/rules"
)

const (
	storedTimeout = 5 * time.Second
	storedRetry   = 250 * time.Millisecond
)

// sources is what the rules in force are merged from. The file and the stored
// rules are each followed by a loop of their own, so that an absent etcd cannot
// hold up a reload: that is when an operator needs to change when_stale.
type sources struct {
	sync.Mutex // held while the enforcer is told, so that changes arrive in order
	config     *config.Config
	stored     rules.Stored // empty until etcd has answered
}

// Reload asks for the configuration file to be read again. It does not block.
func (s *Server) Reload() {
	if s.File == nil || s.File.path == "" {
		s.Log.Info("nothing to reload: there is no configuration file")
	}
	signal(s.reloadAsked)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// startFile follows the configuration file, if there is one.
func (s *Server) startFile() error {
	f := s.File
	if f == nil || f.path == "" {
		return nil
	}
	if f.broken != nil {
		s.Log.Error("the configuration file is still broken: starting from the last good copy", zap.String("copy", f.lastGood), zap.Error(f.broken))
		s.metrics.successful.Set(0)
		s.rejected.Store(&rejection{f.tried, s.Config})
	}
	s.background(s.keepLastGood)
	s.background(s.followFile)
	return nil
}

func (s *Server) followFile(ctx context.Context) {
	for asked := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.reloadAsked:
			asked = true
		case <-time.After(pollInterval):
		}
		if !s.File.poll(time.Now()) || !asked && !s.File.edited() {
			continue
		}
		asked = false
		err := s.reloadFile()
		if err != nil {
			s.Log.Error("configuration not reloaded: the old rules stay in force", zap.Error(err))
			s.rejected.Store(&rejection{s.File.tried, s.sources.config}) // only this goroutine changes the config
		} else {
			s.rejected.Store(nil)
			s.Log.Info("configuration reloaded", zap.String("file", s.File.path))
		}
		s.metrics.reloaded(err == nil)
		signal(s.judged)
	}
}

func (s *Server) reloadFile() error {
	next, err := s.File.load()
	if err != nil {
		return err
	}
	s.sources.Lock()
	defer s.sources.Unlock()
	if err := s.applyRules("file", next, s.sources.stored); err != nil {
		return err
	}
	s.enforcer.SetStalePolicy(stalePolicies[next.WhenStale])
	s.enforcer.SetReplicas(next.Replicas)
	s.metrics.replicas.Set(float64(max(next.Replicas, 1)))
	s.enforcer.SetDatabase(next.Brake())
	if level, err := zap.ParseAtomicLevel(next.Log.Level); err == nil && s.Level != nil {
		defer s.Level.SetLevel(level.Level()) // after the change has been logged
	}
	logSettings(s.Log, s.Config, s.sources.config, next)
	logHidden(s.Log, s.sources.config.Rules(), next.Rules(), s.sources.stored)
	s.sources.config = next
	return nil
}

var stalePolicies = map[string]enforce.StalePolicy{"estimate": enforce.Estimate, "allow": enforce.Allow, "reject": enforce.Reject}

// followStored reads the stored rules again at each signal of changed.
func (s *Server) followStored(ctx context.Context, changed <-chan struct{}) {
	for nap.Until(ctx, changed, time.Time{}) {
		s.loadStored(ctx)
	}
}

// loadStored applies the stored rules. It tries until etcd answers or ctx ends.
func (s *Server) loadStored(ctx context.Context) {
	complaints := map[codes.Code]*rate.Sometimes{}
	for {
		attempt, cancel := context.WithTimeout(ctx, storedTimeout)
		stored, err := rules.NewStore(s.etcd.Own()).List(attempt)
		cancel()
		if err == nil {
			s.setStored(stored)
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		// Another kind of fault is news: a denial often follows an etcd that was down.
		code := status.Code(err)
		if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
			code = known.Code()
		}
		if complaints[code] == nil {
			complaints[code] = &rate.Sometimes{Interval: 30 * time.Second}
		}
		complaints[code].Do(func() {
			s.Log.Warn("waiting for etcd to give the stored rules", zap.Error(follower.WithAdvice(err, s.etcd.User())))
		})
		nap.For(ctx, storedRetry)
	}
}

func (s *Server) setStored(next rules.Stored) {
	s.sources.Lock()
	defer s.sources.Unlock()
	s.metrics.invalid.Set(float64(len(next.Invalid)))
	s.metrics.lost.Add(float64(logStored(s.Log, s.sources.stored, next)))
	s.sources.stored = next
	if err := s.applyRules("etcd", s.sources.config, next); err != nil {
		s.Log.Error("rules not applied: the old ones stay in force", zap.Error(err))
	}
}

func (s *Server) applyRules(source string, cfg *config.Config, stored rules.Stored) error {
	old := s.enforcer.Policy()
	next, err := rules.Merge(cfg.Rules(), stored)
	if err != nil {
		return err
	}
	sameOverrides := maps.Equal(overrideTexts(old.Stored), overrideTexts(next.Stored))
	if sameOverrides && old.AllWarn == next.AllWarn && reflect.DeepEqual(old.Rules.List(), next.Rules.List()) {
		return nil
	}
	s.enforcer.SetRules(next.Rules, next.Stored, next.AllWarn)
	logChanges(s.Log.With(zap.String("source", source)), old, next)
	logIdleOverrides(s.Log, next)
	if s.Config.APIServer == nil && len(next.Rules.LabelKeys()) > 0 {
		s.Log.Error("rules read labels, but the proxy was started without apiserver: no namespace has any", zap.Strings("labels", next.Rules.LabelKeys()))
	}
	return nil
}
