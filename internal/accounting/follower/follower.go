package follower

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

const (
	minBackoff = 25 * time.Millisecond
	maxBackoff = 500 * time.Millisecond
	// complaintInterval is how often a lasting fault is logged.
	complaintInterval = 30 * time.Second
)

// Sink holds the ledger. Replace and Apply are never called at the same time.
type Sink interface {
	// Replace takes ownership of index. After a restore, revision may be lower
	// than the ledger's.
	Replace(index *accounting.Index, revision int64)
	// Apply receives whole revisions, in order, and keeps no reference.
	Apply(changes []accounting.Change)
	// Following says that the watch is up and the history checked.
	Following()
	// Interrupted says that the ledger is not being kept, and why.
	Interrupted(cause error)
	// Snapshot returns a clone of the ledger's index, or nil if it has none.
	Snapshot() (*accounting.Index, int64)
}

// Options configures a Follower. Only Conn and Sink are required.
type Options struct {
	Conn          grpc.ClientConnInterface // authenticated as the proxy
	Sink          Sink
	Log           *zap.Logger
	ClusterID     uint64        // of the checkpoint that Sink was restored from, or 0
	AuditInterval time.Duration // 0 audits only to confirm a resumed history
	// RulesChanged is called whenever the keys under keyspace.ReservedPrefix may
	// have changed. It must not block.
	RulesChanged func()
	// Found is told etcd's cluster id before Sink is given a scan of it.
	Found      func(clusterID uint64)
	Registerer prometheus.Registerer
	User       string // named in the advice on a missing permission
}

// Follower keeps a Sink equal to etcd.
type Follower struct {
	conn         grpc.ClientConnInterface
	sink         Sink
	log          *zap.Logger
	rulesChanged func()
	found        func(clusterID uint64)
	user         string
	metrics      metrics

	// What the ledger is of, for Head to check etcd's answers against.
	clusterID atomic.Uint64
	revision  atomic.Int64
	following atomic.Pointer[session] // nil while interrupted

	// These belong to Run.
	audits     schedule
	outdated   *outdatedError // set from when a rebuild is needed until it is done
	scanFailed bool           // the last rebuild did, perhaps because its stream was too much for etcd
	stalledAt  int64          // the ledger's revision when a watch last stalled
	complained time.Time      // zero unless a fault is in the log and has not ended
	complaint  string
}

// New returns a Follower that does nothing until Run.
func New(options Options) *Follower {
	f := &Follower{
		conn:         options.Conn,
		sink:         options.Sink,
		log:          options.Log,
		rulesChanged: options.RulesChanged,
		found:        options.Found,
		user:         options.User,
		metrics:      newMetrics(options.Registerer),
		audits:       schedule{interval: options.AuditInterval},
	}
	if f.log == nil {
		f.log = zap.NewNop()
	}
	if f.rulesChanged == nil {
		f.rulesChanged = func() {}
	}
	if f.found == nil {
		f.found = func(uint64) {}
	}
	f.clusterID.Store(options.ClusterID)
	return f
}

// ClusterID returns the id of the cluster that the ledger is of, or 0.
func (f *Follower) ClusterID() uint64 { return f.clusterID.Load() }

// Head returns etcd's current revision, by one linearizable read. It fails if
// the answer cannot be from the ledger's history: the ledger would look current.
func (f *Follower) Head(ctx context.Context) (int64, error) {
	s := f.following.Load()
	clusterID, revision := f.clusterID.Load(), f.revision.Load()
	head, err := readHead(ctx, f.conn, callTimeout)
	if err != nil {
		return 0, WithAdvice(err, f.user)
	}
	if err := checkHead(head, clusterID, revision); err != nil {
		if s != nil {
			s.end(err)
		}
		return head.revision, err
	}
	return head.revision, nil
}

// Walk reads the keys from start up to end, linearizably, until visit returns false.
// A nil end is no bound. Most callers want few keys, so its pages start at one.
func (f *Follower) Walk(ctx context.Context, start, end []byte, visit func(key []byte, entry accounting.Entry) bool) error {
	if len(start) == 0 {
		start = zeroKey // etcd holds no empty key, and refuses to look
	}
	for limit := int64(1); end == nil || bytes.Compare(start, end) < 0; {
		request := &pb.RangeRequest{Key: start, RangeEnd: end, Limit: limit}
		if end == nil {
			request.RangeEnd = zeroKey
		}
		var r reply
		if err := readRange(ctx, f.conn, callTimeout, request, &r); err != nil {
			return err
		}
		var size int64
		for _, c := range r.changes {
			if size += c.Size; !visit(c.Key, c.Entry) {
				return nil
			}
		}
		if !r.more || len(r.changes) == 0 {
			break
		}
		start, limit = after(r.changes[len(r.changes)-1].Key), max(1, min(4*limit, maxPageKeys, limit*pageBytes/size))
	}
	return nil
}

// Run follows etcd until ctx ends, through any fault.
func (f *Follower) Run(ctx context.Context) {
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		began := time.Now()
		err := f.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		f.interrupted(err)
		if time.Since(began) > 2*maxBackoff {
			backoff = minBackoff
		}
		nap.For(ctx, backoff/2+rand.N(backoff/2))
	}
}

// interrupted tells the sink and the log why a session ended, and decides
// whether the next one rebuilds.
func (f *Follower) interrupted(err error) {
	if errors.Is(err, errStalled) {
		revision := f.revision.Load()
		if revision == f.stalledAt {
			err = outdated(reasonGap, "two watches in a row found no events after revision %d, although etcd is past it", revision)
		}
		f.stalledAt = revision
	}
	err = WithAdvice(err, f.user)
	f.sink.Interrupted(err)

	if cause, ok := errors.AsType[*outdatedError](err); ok && f.outdated == nil {
		f.outdated = cause
		f.log.Warn("rebuilding the ledger", zap.String("reason", string(cause.reason)), zap.Error(err))
		return
	}
	// The text of one fault varies with ports and timing; its code does not.
	if kind := status.Code(err).String(); kind != f.complaint || time.Since(f.complained) > complaintInterval {
		f.complaint, f.complained = kind, time.Now()
		f.log.Warn("waiting for etcd: cannot follow it", zap.Error(err))
	}
}
