package proxy

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A client that stops sending must not keep places from others. It is judged by its
// connection, because requests that share a slow link each crawl though nothing is
// wrong. A stalled connection loses all its unfinished large requests at once, or
// those that wait would take the freed places and stall in their turn.

const (
	// A connection has stalled once it delivers less than stallBytes in stallTime.
	stallBytes = 32 << 10
	stallTime  = 5 * time.Second
	stallCheck = time.Second
)

var errTooSlow = status.Error(codes.Unavailable,
	"quotaproxy: request not forwarded: it was too slow to arrive, while other large requests waited")

// sender is what the requests of one connection share.
type sender struct {
	delivered atomic.Int64 // grows with every read; only differences matter

	mu       sync.Mutex // taken after an intake's
	arriving map[*intake]struct{}
}

func (s *sender) evictAll() {
	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.arriving))
	s.mu.Unlock()
	for _, in := range all {
		in.mu.Lock()
		if in.arriving { // still, so its handler has not returned
			in.evict()
			in.stopTimer()
			in.setArriving(false)
		}
		in.mu.Unlock()
	}
}

func (in *intake) setArriving(arriving bool) {
	if in.arriving == arriving {
		return
	}
	in.arriving = arriving
	s := in.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if !arriving {
		delete(s.arriving, in)
		return
	}
	if s.arriving == nil {
		s.arriving = map[*intake]struct{}{}
	}
	s.arriving[in] = struct{}{}
}

func (in *intake) startTimer() {
	in.mark, in.quiet = in.sender.delivered.Load(), 0
	in.timer = time.AfterFunc(stallCheck, func() {
		if in.stalledInTheWay() {
			in.sender.evictAll()
		}
	})
}

func (in *intake) stopTimer() {
	if in.timer != nil {
		in.timer.Stop()
		in.timer = nil
	}
}

// stalledInTheWay makes one check, and schedules the next. It counts checks rather
// than time, so that a pause of the proxy's own is not blamed on the client.
func (in *intake) stalledInTheWay() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.timer == nil {
		return false
	}
	in.timer.Reset(stallCheck)
	in.quiet += stallCheck
	if delivered := in.sender.delivered.Load(); delivered-in.mark >= stallBytes {
		in.mark, in.quiet = delivered, 0
	}
	return in.quiet >= stallTime && in.held.waiting.Load() > 0
}
