package upstream

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// A member that is being defragmented answers nothing, so calls must go elsewhere.
// Its watches must not be cut, though. A client resumes a watch from its last
// event, and a defragmentation usually follows a compaction, so every idle watch
// would end with "required revision has been compacted".
//
// Traffic therefore leaves such a member without a cut. Watches, waiting locks and
// calls under way stay, and go on after the pause, as a direct client's do. Only
// keepalives are ended, since a lease could run out meanwhile. What stays has no
// health checks any more, so the member is probed for as long as anything does.
const (
	// A member is excused for this long after it was left, or last seen to
	// defragment. It has the writes of its pause to apply.
	excuseTime   = time.Minute
	stayInterval = time.Second

	defragmentingMetric = "etcd_disk_defrag_inflight"
)

// Leave moves traffic to another member if endpoint is the current one, because
// that is about to be defragmented. It does not wait.
func (c *Cluster) Leave(endpoint string) {
	if current := c.current.Load(); c.health != nil && current.endpoint == endpoint {
		c.health.leaving.Store(current)
		c.health.checkNow()
	}
}

// leaveIfAsked reports whether it has carried out a Leave.
func (h *health) leaveIfAsked(ctx context.Context) bool {
	current := h.cluster.current.Load()
	if h.leaving.Swap(nil) != current {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	next := h.search(ctx, func(*member) int { return 1 })
	if next != nil {
		h.cluster.log.Info("leaving an etcd member before it is defragmented", zap.String("from", current.endpoint), zap.String("to", next.endpoint))
		h.move(next, func() bool { return true })
	}
	return next != nil
}

// Defragmenting reports whether the member says that it is being defragmented.
// Its metrics are all that it serves meanwhile.
func (d *Direct) Defragmenting(ctx context.Context) bool {
	gauges, _ := d.Gauges(ctx, defragmentingMetric) // without them, it does not say so
	return gauges[defragmentingMetric].Value > 0
}

func (c *Cluster) defragmenting(m *member, deadline time.Time) bool {
	ctx, cancel := context.WithDeadline(c.ctx, deadline)
	defer cancel()
	d, err := c.Direct(m.endpoint)
	if err != nil {
		return false
	}
	defer d.Close()
	return d.Defragmenting(ctx)
}

// suspectPause prepares to tell whether a check that begins now fails only
// because the member pauses. It asks as soon as the check is slow, since by the
// time of a move a defragmentation may be over, and the member catching up. stop
// must follow the check.
func (c *Cluster) suspectPause(m *member) (paused, stop func() bool) {
	deadline := time.Now().Add(silentTime)
	early := sync.OnceValue(func() bool { return c.defragmenting(m, deadline) })
	timer := time.AfterFunc(headStart, func() { early() })
	return func() bool { return early() || c.resumes(m, deadline) }, timer.Stop
}

// resumes reports whether m, before the deadline, is prompt again or says why it
// is not. A compaction or a change of leader can stall a member just long enough
// to lose a race, and that is when a cut does the most harm.
func (c *Cluster) resumes(m *member, deadline time.Time) bool {
	conn, err := c.own.dial(m, streamWindow, 0)
	if err != nil {
		return false
	}
	defer conn.Close()
	for time.Now().Before(deadline) {
		err := probe(c.ctx, conn, min(headStart, time.Until(deadline)))
		if err == nil || c.defragmenting(m, deadline) {
			return true
		}
		if status.Code(err) != codes.DeadlineExceeded {
			break
		}
	}
	return false
}

// stay is what remains on a member that traffic has left. It is under health.mu.
type stay struct {
	links   []*link
	excused time.Time // until then
}

func (h *health) letStay(m *member, links []*link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.stays[m]
	if s == nil {
		s = new(stay)
		h.stays[m] = s
		h.cluster.background.Go(func() { h.watchOver(m, s) })
	}
	s.links, s.excused = append(s.links, links...), time.Now().Add(excuseTime)
}

// takeStay returns the links that have stayed on m, for the caller to close.
func (h *health) takeStay(m *member) (links []*link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.stays[m]; s != nil {
		links, s.links = s.links, nil
	}
	return links
}

// watchOver closes each link once nothing uses it, and all if the member fails.
// It takes two failed probes, since the first may have met the end of a pause.
func (h *health) watchOver(m *member, s *stay) {
	c := h.cluster
	for failures := 0; ; {
		if !nap.For(c.ctx, stayInterval) || h.answers(c.ctx, m, 1) {
			failures = 0
		} else if failures++; c.defragmenting(m, time.Now().Add(checkTimeout)) {
			failures = 0
			h.letStay(m, nil)
		}
		// If the current member is no better, a cut gains nothing.
		if h.sweep(m, s, failures >= 2 && !c.Moving()) {
			return
		}
	}
}

func (h *health) sweep(m *member, s *stay, failed bool) (empty bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	excused := time.Now().Before(s.excused)
	s.links = slices.DeleteFunc(s.links, func(l *link) bool {
		over := l.id.lifetime().Err() != nil || !excused && (failed || !l.hasStreams())
		if over {
			l.close()
		}
		return over
	})
	if len(s.links) == 0 {
		delete(h.stays, m)
	}
	return len(s.links) == 0
}
