package upstream

import (
	"context"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
)

// Leaving a hung member takes checkInterval + checkTimeout + confirmTimeout,
// and up to searchTimeout more while the others elect a leader.
const (
	checkInterval  = time.Second
	checkTimeout   = 3 * time.Second
	searchTimeout  = 4 * time.Second
	confirmTimeout = 5 * time.Second

	retryPause = 100 * time.Millisecond
	moveWait   = time.Second // how long a call that could not leave waits for a move
	drainTime  = time.Second // how long calls may take to finish on a member we left
)

// probeRequest is a linearizable read: only a member that is in touch with a
// leader and applying entries answers it. Unlike /health it ignores alarms,
// under which reads and deletes must still flow.
var probeRequest = &pb.RangeRequest{Key: []byte("health"), CountOnly: true}

// health chooses the current member. It moves only on proof that the fault is
// that member's own: it fails, another then answers, and it then fails again.
// So an election or a lost quorum cuts no stream.
type health struct {
	cluster *Cluster
	kick    chan struct{} // asks for a check now

	// Owned by run.
	conn     *grpc.ClientConn // to the current member; nil after a failure
	answered bool             // some member has answered since the start
	unwell   bool             // the last check found no member well

	mu      sync.Mutex
	checked chan struct{} // closed when the check in progress, or else the next, ends
}

func newHealth(c *Cluster) *health {
	return &health{cluster: c, kick: make(chan struct{}, 1), checked: make(chan struct{})}
}

func (h *health) run() {
	ctx := h.cluster.ctx
	defer h.hangUp()
	for ctx.Err() == nil {
		h.check(ctx)
		h.mu.Lock()
		close(h.checked)
		h.checked = make(chan struct{})
		h.mu.Unlock()

		pause(ctx, retryPause)
		select {
		case <-ctx.Done():
		case <-h.kick:
		case <-time.After(checkInterval - retryPause):
		}
	}
}

// awaitMove asks for a check, and reports whether traffic has left from.
func (h *health) awaitMove(ctx context.Context, from *member) bool {
	h.mu.Lock()
	checked := h.checked
	h.mu.Unlock()
	if h.cluster.current.Load() != from {
		return true
	}
	select {
	case h.kick <- struct{}{}:
	default:
	}
	select {
	case <-checked:
	case <-ctx.Done():
	case <-h.cluster.ctx.Done():
	case <-time.After(moveWait):
	}
	return h.cluster.current.Load() != from
}

func (h *health) check(ctx context.Context) {
	c := h.cluster
	current := c.current.Load()
	err := h.probeCurrent(ctx, checkTimeout)
	var next *member
	if err != nil {
		next = h.search(ctx, current)
	}
	// At the start there are no streams to spare, and a command is waiting.
	if next != nil && h.answered {
		err = h.probeCurrent(ctx, confirmTimeout)
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil && next == nil {
		if !h.unwell {
			c.log.Warn("no etcd member is healthy", zap.String("endpoint", current.endpoint), zap.Error(err))
		}
		h.unwell = true
		return
	}
	if err != nil {
		c.log.Warn("moving to another etcd member", zap.String("from", current.endpoint), zap.String("to", next.endpoint), zap.Error(err))
		h.move(next)
	} else if h.unwell {
		c.log.Info("the etcd member is healthy again", zap.String("endpoint", current.endpoint))
	}
	h.answered, h.unwell = true, false
}

func (h *health) move(next *member) {
	c := h.cluster
	links := c.unlinkAll(next)
	c.background.Go(func() {
		for _, l := range links {
			l.closeLasting()
		}
		// A member that is shutting down still answers the calls it has.
		pause(c.ctx, drainTime)
		for _, l := range links {
			l.close()
		}
	})
}

func (h *health) probeCurrent(ctx context.Context, timeout time.Duration) (err error) {
	if h.conn == nil {
		if h.conn, err = h.cluster.own.dial(h.cluster.current.Load(), streamWindow, 0); err != nil {
			return err
		}
	}
	if err = probe(ctx, h.conn, timeout); err != nil {
		// The next probe dials at once, where this connection would back off.
		h.hangUp()
	}
	return err
}

func (h *health) hangUp() {
	if h.conn != nil {
		_ = h.conn.Close()
		h.conn = nil
	}
}

// search returns the first other member to answer, or nil.
func (h *health) search(ctx context.Context, current *member) *member {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	well := make(chan *member, len(h.cluster.members))
	var probes sync.WaitGroup
	for _, m := range h.cluster.members {
		if m == current {
			continue
		}
		probes.Go(func() {
			conn, err := h.cluster.own.dial(m, streamWindow, 0)
			if err != nil {
				return
			}
			defer conn.Close()
			if probe(ctx, conn, searchTimeout) == nil {
				well <- m
				cancel()
			}
		})
	}
	probes.Wait()
	close(well)
	return <-well
}

// probe returns nil if the member serves a linearizable read within timeout.
func probe(ctx context.Context, conn *grpc.ClientConn, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		var reached peer.Peer
		_, err := pb.NewKVClient(conn).Range(ctx, probeRequest, grpc.Peer(&reached))
		// etcd checks permission after it has heard from the leader, so a
		// refusal is as good as an answer and the probe needs no token.
		if err == nil || is(err, rpctypes.ErrGRPCUserEmpty, rpctypes.ErrGRPCPermissionDenied, rpctypes.ErrGRPCAuthOldRevision) {
			return nil
		}
		// Errors such as "leader changed" pass by themselves.
		if reached.Addr == nil || !pause(ctx, retryPause) {
			return err
		}
	}
}

// pause sleeps for d, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
