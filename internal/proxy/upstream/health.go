package upstream

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/nap"
)

const (
	checkInterval  = 250 * time.Millisecond
	checkTimeout   = 3 * time.Second
	searchTimeout  = 4 * time.Second
	confirmTimeout = 5 * time.Second

	// A race is won no sooner than headStart + (answersToWin-1)*answerInterval,
	// which is 0.9 s. The last term is longer than the 500 ms after which etcd
	// repeats a read that an election lost, so recovering from one wins no race.
	headStart      = 300 * time.Millisecond
	answerInterval = 200 * time.Millisecond
	answersToWin   = 4
	// A member that was left within shunTime must do better. Otherwise, a load
	// that slows whichever member bears it would be chased around the cluster.
	answersToReturn = 13
	shunTime        = time.Minute

	retryPause = 100 * time.Millisecond
	moveWait   = time.Second     // how long a call that could not leave waits for a move
	settleTime = 2 * time.Second // how long the follower may take to resume after a move

	// Calls get drainTime to finish on a member we left, but not past silentTime
	// from the probe that it did not answer: their clients want to try again.
	drainTime  = time.Second
	silentTime = 2 * time.Second
)

// health chooses the current member. A move cuts every stream, so it needs proof
// that the fault is that member's own. There are two proofs:
//
//   - The member loses a race: another answers several probes, one after the
//     other, while it leaves one unanswered. This finds a member that lags or hangs.
//   - It fails, another then answers, and it then fails again. This finds one that
//     is down, at once and however slow the others are.
//
// An election, a lost quorum or a load that slows all members alike gives neither.
type health struct {
	cluster *Cluster
	kick    chan struct{}          // asks for a check now
	leaving atomic.Pointer[member] // what Leave has asked for

	// Owned by run.
	conn     *grpc.ClientConn // to the current member; nil after a failure
	answered bool             // some member has answered since the start
	unwell   bool             // the last check found no member well
	leftAt   map[*member]time.Time

	mu        sync.Mutex
	checked   chan struct{} // closed when the check in progress, or else the next, ends
	began     time.Time     // of the check in progress; zero between checks
	doubtedAt time.Time     // when a check last ended that was slow or failed
	stays     map[*member]*stay
}

func newHealth(c *Cluster) *health {
	return &health{
		cluster: c, kick: make(chan struct{}, 1), checked: make(chan struct{}),
		leftAt: map[*member]time.Time{}, stays: map[*member]*stay{},
	}
}

// Moving reports whether the current member is in doubt, or was a moment ago, so
// that traffic may be about to move or may just have.
func (c *Cluster) Moving() bool {
	h := c.health
	if h == nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.began.IsZero() && time.Since(h.began) > headStart || time.Since(h.doubtedAt) < settleTime
}

func (h *health) run() {
	ctx := h.cluster.ctx
	defer h.hangUp()
	for ctx.Err() == nil {
		h.mu.Lock()
		h.began = time.Now()
		h.mu.Unlock()
		passed := !h.leaveIfAsked(ctx) && h.check(ctx)
		h.mu.Lock()
		if !passed || time.Since(h.began) > headStart {
			h.doubtedAt = time.Now()
		}
		close(h.checked)
		h.checked, h.began = make(chan struct{}), time.Time{}
		h.mu.Unlock()

		nap.For(ctx, retryPause)
		nap.Until(ctx, h.kick, time.Now().Add(checkInterval-retryPause))
	}
}

func (h *health) checkNow() {
	select {
	case h.kick <- struct{}{}:
	default:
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
	h.checkNow()
	select {
	case <-checked:
	case <-ctx.Done():
	case <-h.cluster.ctx.Done():
	case <-time.After(moveWait):
	}
	return h.cluster.current.Load() != from
}

// check reports whether the current member passed, and leaves it if another is well.
func (h *health) check(ctx context.Context) (passed bool) {
	c := h.cluster
	current := c.current.Load()
	paused, stop := c.suspectPause(current)
	defer stop()
	next, err := h.race(ctx, checkTimeout)
	if err != nil && next == nil {
		search, cancel := context.WithTimeout(ctx, searchTimeout)
		next = h.search(search, func(*member) int { return 1 })
		cancel()
		// At the start there are no streams to spare, and a command is waiting.
		if next != nil && h.answered {
			var winner *member
			winner, err = h.race(ctx, confirmTimeout)
			next = cmp.Or(winner, next)
		}
	}
	if ctx.Err() != nil {
		return false
	}
	if err != nil && next == nil {
		if !h.unwell {
			c.log.Warn("no etcd member is healthy", zap.String("endpoint", current.endpoint), zap.Error(err))
		}
		h.unwell = true
		return false
	}
	if err != nil {
		c.log.Warn("moving to another etcd member", zap.String("from", current.endpoint), zap.String("to", next.endpoint), zap.Error(err))
		h.leftAt[current] = time.Now()
		h.move(next, paused)
	} else if h.unwell {
		c.log.Info("the etcd member is healthy again", zap.String("endpoint", current.endpoint))
	}
	h.answered, h.unwell = true, false
	return err == nil
}

// move sends later calls to next. It cuts what is under way, unless paused
// reports that the member only pauses, as for a defragmentation (see leave.go).
func (h *health) move(next *member, paused func() bool) {
	c := h.cluster
	h.hangUp()
	from := c.current.Load()
	links, drained := c.unlinkAll(next), time.Now().Add(min(drainTime, silentTime-time.Since(h.began)))
	c.background.Go(func() {
		if i := slices.IndexFunc(links, func(l *link) bool { return l.id == c.own }); i >= 0 && c.serving {
			links[i].close() // these calls only read, and writes are waiting for them
			links = slices.Delete(links, i, i+1)
		}
		for _, l := range links {
			l.endKeepalives()
		}
		if paused() {
			h.letStay(from, links)
			return
		}
		links = append(links, h.takeStay(from)...)
		for _, l := range links {
			l.closeLasting()
		}
		// A member that is shutting down still answers the calls it has.
		nap.For(c.ctx, time.Until(drained))
		for _, l := range links {
			l.close()
		}
	})
}
