package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

const (
	saveInterval      = 2 * time.Second
	hungAfter         = 10 * time.Second // a save of a million keys takes well under one
	complaintInterval = 5 * time.Minute
)

// ErrLocked is Open's error for a directory that another process holds.
var ErrLocked = errors.New("the data directory is in use by another quotaproxy")

// Source returns the state to save, with a clone of the index, and the id of
// the cluster it is of. ok is false while there is nothing to save.
type Source func() (state accounting.State, clusterID uint64, ok bool)

// Store is the checkpoint in one data directory. It is a prometheus.Collector,
// and otherwise for one goroutine, which a hung disk can block in any method.
type Store struct {
	log      *zap.Logger
	revision prometheus.Gauge
	failures prometheus.Counter
	closing  atomic.Bool
	problem  atomic.Pointer[error] // of the last attempt to open or save

	dir         directory
	path        string    // of the file
	saved       contents  // by this run
	freshLength uint32    // of the log, when the file was new
	complained  time.Time // zero unless saves are failing
}

// Open takes dir for this process, and creates it if need be. Its only error
// is ErrLocked: any other fault is logged, and each save tries again.
func Open(dir string, log *zap.Logger) (*Store, error) {
	s := &Store{
		log:  log.With(zap.String("data_dir", dir)),
		dir:  directory{path: dir, freeBytes: freeBytes},
		path: filepath.Join(dir, fileName),
		revision: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_checkpoint_revision",
			Help: "The etcd revision of the checkpoint on disk, or 0 if there is none.",
		}),
		failures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "quotaproxy_checkpoint_failures_total",
			Help: "Failed attempts to open, load or save the checkpoint.",
		}),
	}
	err := s.dir.hold()
	if errors.Is(err, ErrLocked) {
		return nil, err
	}
	s.report(err)
	return s, nil
}

// Describe implements prometheus.Collector.
func (s *Store) Describe(to chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, to) }

// Collect implements prometheus.Collector.
func (s *Store) Collect(to chan<- prometheus.Metric) {
	to <- s.revision
	to <- s.failures
}

// Load returns the newest complete save, and must come before the first Save.
// If there is none that it can use, it logs why and ok is false. Whether the
// state is of etcd's present history is for the follower to find out.
func (s *Store) Load() (state accounting.State, clusterID uint64, ok bool) {
	if s.dir.lock == nil {
		return accounting.State{}, 0, false
	}
	began := time.Now()
	// The first save deletes generations, so one that exists was left by a rollback and is newer.
	for _, path := range append(generations(s.dir.path), s.path) {
		read := s.readGeneration
		if path == s.path {
			read = readFile
		}
		c, err := read(path)
		if err == nil {
			s.revision.Set(float64(c.head.Revision))
			s.log.Info("loaded the checkpoint", zap.Int64("revision", c.head.Revision), zap.Int("keys", c.state.Index.Len()), zap.Duration("took", time.Since(began)))
			return c.state, c.head.ClusterID, true
		}
		if !errors.Is(err, fs.ErrNotExist) {
			s.failures.Inc()
			s.log.Warn("cannot use the checkpoint", zap.String("path", path), zap.Error(err))
		}
	}
	s.log.Info("no checkpoint to start from: the ledger will be built from etcd")
	return accounting.State{}, 0, false
}

// Save writes what changed since the last save. It keeps state.Index, which
// must not change afterwards. If it fails, the last save still stands, unless
// the disk had room for only one of the two.
func (s *Store) Save(state accounting.State, clusterID uint64) error {
	hung := time.AfterFunc(hungAfter, func() {
		s.failures.Inc()
		s.problem.Store(new(fmt.Errorf("%s does not answer", s.dir.path)))
	})
	defer hung.Stop()
	err := s.dir.hold()
	if err == nil && !s.appendTo(state, clusterID) {
		err = s.rewrite(state, clusterID)
	}
	s.report(err)
	if err != nil {
		return fmt.Errorf("save the checkpoint: %w", err)
	}
	s.revision.Set(float64(state.Revision))
	if !s.complained.IsZero() {
		s.complained = time.Time{}
		s.log.Info("the checkpoint is being saved again")
	}
	return nil
}

// pause returns the pause between a save's blocks. Shutdown has no time for it.
func (s *Store) pause() func() {
	var worker nap.Worker
	return func() {
		if !s.closing.Load() {
			worker.Pause()
		}
	}
}

// Problem returns why saves are failing, or nil. Any goroutine may call it.
func (s *Store) Problem() error { return *s.problem.Load() }

func (s *Store) report(err error) {
	if s.problem.Store(&err); err == nil {
		return
	}
	s.failures.Inc()
	if time.Since(s.complained) > complaintInterval {
		s.complained = time.Now()
		s.log.Warn("cannot keep the checkpoint; quotas still hold, but a restart may have to scan etcd", zap.Error(err))
	}
}

// Run saves from source every few seconds, and once more when ctx ends. Failures
// go to the log and the metrics.
func (s *Store) Run(ctx context.Context, source Source) {
	defer context.AfterFunc(ctx, func() { s.closing.Store(true) })()
	for last := false; !last; {
		last = !nap.For(ctx, saveInterval)
		if state, clusterID, ok := source(); ok {
			_ = s.Save(state, clusterID)
		}
	}
}

// Close gives the directory up.
func (s *Store) Close() { s.dir.release() }
