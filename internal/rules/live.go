package rules

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/pace"
)

const (
	readTimeout = 5 * time.Second
	retryPause  = 250 * time.Millisecond
)

// Options configures Live.
type Options struct {
	// Config is what the proxy started with, and Path and Flags are what
	// config.Load made it from. With no Path nothing is reloaded.
	Config *config.Config
	Path   string
	Flags  *pflag.FlagSet
	// Conn reaches etcd as the proxy.
	Conn grpc.ClientConnInterface
	// Advise, which may be nil, adds its remedy to an error of Conn's for the log.
	Advise func(error) error
	// Apply gets the rules in force at Load and after each change, one call at a time.
	Apply func(rules *keyspace.Rules, stored map[string]keyspace.Settings, allWarn bool)
	// Reloaded, which may be nil, gets each reloaded configuration. It is to
	// apply log.level, when_stale and replicas.
	Reloaded   func(*config.Config)
	Log        *zap.Logger           // may be nil
	Registerer prometheus.Registerer // may be nil
}

// Live keeps the rules in force in step with the file and with etcd.
type Live struct {
	options Options
	log     *zap.Logger
	metrics metrics
	store   *Store
	file    *file
	changed chan struct{}
	reload  chan struct{}
	inForce atomic.Pointer[InForce]

	mu      sync.Mutex // held across Apply, so that changes arrive in order
	config  *config.Config
	stored  Stored
	loaded  bool // stored has been read
	applied bool // Apply has been called
}

// NewLive checks the file's rules. It does not call Apply or reach etcd.
func NewLive(options Options) (*Live, error) {
	if _, err := Compile(options.Config.Quotas); err != nil {
		return nil, err
	}
	if options.Log == nil {
		options.Log = zap.NewNop()
	}
	l := &Live{
		options: options,
		log:     options.Log,
		metrics: newMetrics(options.Registerer),
		store:   NewStore(options.Conn),
		file:    newFile(options.Path, options.Flags),
		changed: make(chan struct{}, 1),
		reload:  make(chan struct{}, 1),
		config:  options.Config,
	}
	l.inForce.Store(new(Merge(options.Config.Quotas, Stored{})))
	return l, nil
}

// InForce returns the rules last applied; before Load, the file's.
func (l *Live) InForce() InForce { return *l.inForce.Load() }

// Changed says that something under /quotaproxy/ may have changed. It does not block.
func (l *Live) Changed() { signal(l.changed) }

// Reload asks for the file to be read again, as SIGHUP does. It does not block.
func (l *Live) Reload() { signal(l.reload) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Load reads what is stored and applies it, retrying until etcd answers. It
// must not be called while Run is running. Its only error is ctx's.
func (l *Live) Load(ctx context.Context) error {
	var (
		complain *rate.Sometimes
		fault    codes.Code
	)
	for {
		attempt, cancel := context.WithTimeout(ctx, readTimeout)
		stored, err := l.store.List(attempt)
		cancel()
		if err == nil {
			l.setStored(stored)
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		// Another kind of fault is news: a denial often follows an etcd that was down.
		if code := codeOf(err); complain == nil || code != fault {
			complain, fault = &rate.Sometimes{Interval: 30 * time.Second}, code
		}
		if l.options.Advise != nil {
			err = l.options.Advise(err)
		}
		complain.Do(func() { l.log.Warn("waiting for etcd to give the stored rules", zap.Error(err)) })
		pace.Sleep(ctx, retryPause)
	}
}

func codeOf(err error) codes.Code {
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		return known.Code()
	}
	return status.Code(err)
}

// Run follows the file and the stored entries until ctx ends.
func (l *Live) Run(ctx context.Context) {
	// Apart, so that an absent etcd cannot hold up a reload.
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { l.followFile(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.changed:
			if l.Load(ctx) != nil {
				return
			}
		}
	}
}

func (l *Live) followFile(ctx context.Context) {
	touched, stop := l.file.watch(l.log)
	defer stop()
	for {
		// First of all too: the file may have changed while Load waited for etcd.
		if l.file.differs() {
			l.reloadFile(ctx)
		}
		select {
		case <-ctx.Done():
			return
		case <-l.reload:
			l.reloadFile(ctx)
		case <-touched:
		case <-time.After(pollInterval):
		}
	}
}

func (l *Live) reloadFile(ctx context.Context) {
	if l.options.Path == "" {
		l.log.Info("nothing to reload: there is no configuration file")
		return
	}
	next, err := l.file.load(ctx)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		l.log.Error("configuration not reloaded: the old rules stay in force", zap.Error(err))
	} else {
		l.setConfig(next)
		l.log.Info("configuration reloaded", zap.String("file", l.options.Path))
	}
	l.metrics.reloaded(err == nil)
}

func (l *Live) setConfig(next *config.Config) {
	l.mu.Lock()
	defer l.mu.Unlock()
	logSettings(l.log, l.options.Config, l.config, next)
	logHidden(l.log, l.config.Quotas, next.Quotas, l.stored)
	l.config = next
	l.apply("file")
	if l.options.Reloaded != nil {
		l.options.Reloaded(next)
	}
}

func (l *Live) setStored(next Stored) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.metrics.invalid.Set(float64(len(next.Invalid)))
	l.metrics.lost.Add(float64(logStored(l.log, l.stored, next)))
	l.stored, l.loaded = next, true
	l.apply("etcd")
}

func (l *Live) apply(source string) {
	old, next := l.InForce(), Merge(l.config.Quotas, l.stored)
	// Until etcd has answered, the file alone could enforce what is switched off there.
	if !l.loaded || l.applied && reflect.DeepEqual(old, next) {
		return
	}
	policy, err := next.Policy()
	if err != nil {
		l.log.Error("rules not applied: the old ones stay in force", zap.Error(err))
		return
	}
	l.options.Apply(policy.Rules, policy.Stored, policy.AllWarn)
	l.applied = true
	l.inForce.Store(&next)
	logChanges(l.log.With(zap.String("source", source)), old, next)
	logIdleOverrides(l.log, policy)
}
