package proxy

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A request is held whole while it passes, and a few kilobytes of gzip can make
// many megabytes. So a request is read past smallRequest only while it has a place
// in the tier for its size, and there are few places.
//
// The size of gzip or JSON shows only as it is read, so a request may have to move
// up, keeping its place until it has the next. Nobody waits for a lower tier, so the
// top one always drains and then the others do. A single budget of bytes would
// deadlock once half-read requests had used it up, and would let requests that etcd
// is going to reject anyway delay all the others.

const (
	// Flow control lets a client send this much unasked, so making a smaller
	// request wait would save nothing.
	smallRequest = streamWindow
	// A request that keeps a place from others must bring arrivalStep more bytes
	// in each arrivalTime, until it is whole.
	arrivalStep = 1 << 20
	arrivalTime = 5 * time.Second
)

var errTooSlow = status.Error(codes.Unavailable,
	"quotaproxy: request not forwarded: it was too slow to arrive, while other large requests waited")

type tier struct {
	upTo    int
	places  chan struct{} // holds a token for each that is taken
	waiting atomic.Int32
}

func newTiers() []*tier {
	return []*tier{
		{upTo: 2 << 20, places: make(chan struct{}, 64)}, // all that etcd takes by default
		{upTo: 16 << 20, places: make(chan struct{}, 4)}, // all that it is advised to take
		{upTo: math.MaxInt, places: make(chan struct{}, 1)},
	}
}

// intake follows the size of one call's request, or of each of a stream's in turn.
type intake struct {
	tiers []*tier
	ctx   context.Context
	evict func() // ends the call with errTooSlow

	mu     sync.Mutex
	size   int
	recent int         // bytes read since the timer last started
	held   *tier       // nil while the request is small
	timer  *time.Timer // nil unless the request has a place and is still arriving
	closed bool
}

// grow waits until the request may be n bytes larger.
func (in *intake) grow(n int) error {
	next := in.nextTier(n)
	if next == nil {
		return nil
	}
	next.waiting.Add(1)
	defer next.waiting.Add(-1)
	select {
	case next.places <- struct{}{}:
	case <-in.ctx.Done():
		return endedBy(in.ctx)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.leavePlace()
	if in.held = next; in.closed {
		in.leavePlace()
	} else {
		in.recent, in.timer = 0, time.AfterFunc(arrivalTime, in.evictIfInTheWay)
	}
	return nil
}

// nextTier adds n to the size, and returns the tier to move to, or nil to stay.
func (in *intake) nextTier(n int) *tier {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.size += n; in.size <= smallRequest || in.held != nil && in.size <= in.held.upTo {
		return nil
	}
	in.stopTimer() // the wait is not the client's doing
	i := 0
	for in.size > in.tiers[i].upTo {
		i++
	}
	return in.tiers[i]
}

func (in *intake) evictIfInTheWay() {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.timer == nil:
	case in.held.waiting.Load() > 0:
		in.evict()
	default:
		in.timer.Reset(time.Second)
	}
}

// progress says that n more bytes have been read.
func (in *intake) progress(n int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.recent += n; in.timer != nil && in.recent >= arrivalStep {
		in.recent = 0
		in.timer.Reset(arrivalTime)
	}
}

// arrived says that the request is whole. It keeps its place.
func (in *intake) arrived() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stopTimer()
}

// release gives the place up, and starts on the next request.
func (in *intake) release() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.leavePlace()
	in.size = 0
}

// close is release for good: a gateway's reader can outlive its handler.
func (in *intake) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.leavePlace()
	in.closed = true
}

func (in *intake) leavePlace() {
	if in.stopTimer(); in.held != nil {
		<-in.held.places
		in.held = nil
	}
}

func (in *intake) stopTimer() {
	if in.timer != nil {
		in.timer.Stop()
		in.timer = nil
	}
}

// metered makes a request grow by what is read.
type metered struct {
	io.Reader
	intake *intake
}

func (m metered) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p[:min(len(p), smallRequest)])
	m.intake.progress(n)
	if stopped := m.intake.grow(n); stopped != nil {
		return 0, stopped
	}
	if err != nil && errors.Is(context.Cause(m.intake.ctx), errTooSlow) {
		err = errTooSlow
	}
	return n, err
}
