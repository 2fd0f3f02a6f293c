package database

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

const (
	// A sample waits this long for its first figures, and then this long for the rest.
	firstWait = time.Second
	restWait  = 100 * time.Millisecond
	// A call outlives the sample that began it, and a later sample uses its answer.
	callTimeout = 5 * time.Second

	// The list of members is read again sooner if it is missing or proves wrong.
	listInterval   = time.Minute
	relistInterval = time.Second
)

// Sampler reads the files of all members. It asks etcd nothing unless Sample is
// called, and has at most one call under way to each endpoint.
type Sampler struct {
	cluster *upstream.Cluster
	quota   func() int64

	ctx    context.Context // of the calls; ends at Close
	cancel context.CancelFunc
	calls  sync.WaitGroup
	// answers carries what each finished call has to record. Only Sample runs
	// them, so the fields below need no other lock than its own.
	answers chan func()

	mu       sync.Mutex
	probes   map[string]*probe  // by endpoint
	readings map[uint64]reading // each member's last, by its id

	listed    *pb.MemberListResponse
	listAsked time.Time
	listing   bool
	listGood  bool

	compacted   int64 // -1 until it has been read
	compactedAt time.Time
}

// probe is the way to one endpoint.
type probe struct {
	contact           // the call under way has it to itself
	member  uint64    // who answered last
	asked   time.Time // when the last call began
	busy    bool
	err     error
}

type reading struct {
	status   *pb.StatusResponse
	quotaErr error // why status has no quota
	asked    time.Time
}

// NewSampler returns a Sampler with cluster's own credentials. quota returns
// database.quota, or 0 if that is not set.
func NewSampler(cluster *upstream.Cluster, quota func() int64) *Sampler {
	s := &Sampler{
		cluster: cluster, quota: quota, answers: make(chan func()),
		probes: map[string]*probe{}, readings: map[uint64]reading{}, compacted: -1,
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close ends the calls under way and hangs up.
func (s *Sampler) Close() {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls.Wait()
	s.keepProbes(nil)
}

// Sample asks every member at once. One that has not answered 100 ms after the
// first keeps its last figures, marked as old. If none answers, Sample returns
// after a second.
func (s *Sampler) Sample(ctx context.Context) accounting.Database {
	quota := s.quota()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recordLateAnswers()
	began := time.Now()
	if s.ctx.Err() == nil {
		s.collect(ctx, began)
	}
	return s.picture(began, quota)
}

func (s *Sampler) recordLateAnswers() {
	for {
		select {
		case record := <-s.answers:
			record()
		default:
			return
		}
	}
}

func (s *Sampler) collect(ctx context.Context, began time.Time) {
	timer := time.NewTimer(firstWait)
	defer timer.Stop()
	heard := false
	for {
		// An answer may show a member that no probe reaches yet, or free a probe
		// that was busy with an earlier sample.
		s.list(began)
		s.keepProbes(s.endpoints(began))
		waiting := s.listing && !s.listAsked.Before(began)
		for _, p := range s.probes {
			if !p.busy && p.asked.Before(began) {
				s.ask(p)
			}
			// A member that has already let one sample wait does not delay the next.
			waiting = waiting || p.busy && (!heard || !p.asked.Before(began))
		}
		if !waiting {
			return
		}
		select {
		case record := <-s.answers:
			record()
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		case <-s.ctx.Done():
			return
		}
		if !heard && s.heardSince(began) {
			heard = true
			timer.Reset(restWait)
		}
	}
}

func (s *Sampler) heardSince(began time.Time) bool {
	for _, r := range s.readings {
		if !r.asked.Before(began) {
			return true
		}
	}
	return false
}

// start runs call in the background. What it returns records its answer.
func (s *Sampler) start(call func(context.Context) (record func())) {
	s.calls.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
		defer cancel()
		select {
		case s.answers <- call(ctx):
		case <-s.ctx.Done():
		}
	})
}

func (s *Sampler) ask(p *probe) {
	p.asked = time.Now()
	if err := p.connect(s.cluster); err != nil {
		p.err = err
		return
	}
	p.busy = true
	known := max(s.compacted, 0)
	s.start(func(ctx context.Context) func() {
		// In this order, the sizes are no older than the compact revision.
		compacted, unread := compactRevision(ctx, p, known)
		status, err := p.status(ctx)
		return func() {
			if p.busy, p.err = false, err; err == nil {
				p.err = s.record(p, status)
			}
			// Where the sizes are kept from us, the compact revision still counts.
			if unread == nil && (p.err == nil || errors.Is(p.err, errOnlyRoot)) {
				s.recordCompaction(compacted)
			}
		}
	})
}

var errOtherCluster = errors.New("a member of another cluster answers there")

func (s *Sampler) record(p *probe, status *pb.StatusResponse) error {
	id := status.GetHeader().GetMemberId()
	if s.listed != nil && !s.isListed(id) {
		if !slices.Contains(s.cluster.Endpoints(), p.endpoint) {
			return errOtherCluster
		}
		s.listGood = false // a member was added, or etcd was restored
	}
	if p.member = id; p.asked.After(s.readings[id].asked) {
		s.readings[id] = reading{status, p.quotaErr, p.asked}
	}
	return nil
}

// recordCompaction lets the revision go down only if etcd was restored, which
// shows in that no member that answers has reached it.
func (s *Sampler) recordCompaction(revision int64) {
	if revision > s.compacted && s.compacted >= 0 {
		s.compactedAt = time.Now()
	}
	reached := false
	for _, p := range s.probes {
		reached = reached || p.err == nil && s.readings[p.member].status.GetHeader().GetRevision() >= s.compacted
	}
	if revision > s.compacted || !reached {
		s.compacted = revision
	}
}
