package proxy

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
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
//
// A whole request may wait long for its tenant's seats or pace, and should keep no
// neighbour from being read meanwhile. It cannot grow, so bytes are safe to count
// for it: one of the lowest tier trades its place for a share of wholeBudget, if it
// fits there.

const (
	// Flow control lets a client send this much unasked, so making a smaller
	// request wait would save nothing.
	smallRequest = streamWindow
	wholeBudget  = 64 << 20
	// opBytes is about what an operation of a Txn takes, once it is decoded and judged.
	opBytes = 600
)

type tier struct {
	upTo    int
	places  chan struct{} // holds a token for each that is taken
	waiting atomic.Int32
	budget  *semaphore.Weighted // of bytes, for whole requests; only the lowest tier has one
}

func newTiers() []*tier {
	return []*tier{
		{upTo: 2 << 20, places: make(chan struct{}, 64), budget: semaphore.NewWeighted(wholeBudget)}, // all that etcd takes by default
		{upTo: 16 << 20, places: make(chan struct{}, 4)},                                             // all that it is advised to take
		{upTo: math.MaxInt, places: make(chan struct{}, 1)},
	}
}

// waitingRequests returns how many requests wait for a place.
func waitingRequests(tiers []*tier) (n float64) {
	for _, t := range tiers {
		n += float64(t.waiting.Load())
	}
	return n
}

// intake follows the size of one call's request, or of each of a stream's in turn.
type intake struct {
	tiers  []*tier
	sender *sender
	ctx    context.Context
	evict  func() // ends the call with errTooSlow

	mu       sync.Mutex
	size     int           // not counting what is in the budget
	held     *tier         // nil while the request is small, or in the budget
	budgeted int64         // its share of the lowest tier's budget
	arriving bool          // it is large and not yet whole, and so known to its sender
	timer    *time.Timer   // nil unless the request has a place and is still arriving
	mark     int64         // what the sender had delivered when it last made progress
	quiet    time.Duration // since then
	closed   bool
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
		in.setArriving(true)
		in.startTimer()
	}
	return nil
}

// expand waits until a whole request may be decoded into so many operations. Four bytes
// can encode one.
func (in *intake) expand(ops int) error {
	if ops*opBytes <= smallRequest {
		return nil
	}
	defer in.arrived()
	return in.grow(ops * opBytes)
}

// nextTier adds n to the size, and returns the tier to move to, or nil to stay.
func (in *intake) nextTier(n int) *tier {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.size += n; in.size <= smallRequest || in.held != nil && in.size <= in.held.upTo {
		return nil
	}
	in.stopTimer() // the wait is not the client's doing
	in.setArriving(!in.closed)
	i := 0
	for in.size > in.tiers[i].upTo {
		i++
	}
	return in.tiers[i]
}

// arrived says that the request is whole. It keeps its place unless it fits in the budget.
func (in *intake) arrived() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stopTimer()
	in.setArriving(false)
	if size := int64(in.size); in.held == in.tiers[0] && in.size <= in.held.upTo && in.held.budget.TryAcquire(size) {
		in.leavePlace()
		in.size, in.budgeted = 0, in.budgeted+size
	}
}

// release gives up all that the request holds, and starts on the next request.
func (in *intake) release() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.leave()
}

// close is release for good: a gateway's reader can outlive its handler.
func (in *intake) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.leave()
	in.closed = true
}

func (in *intake) leave() {
	in.leavePlace()
	in.setArriving(false)
	if in.budgeted > 0 { // a small request takes no lock that others share
		in.tiers[0].budget.Release(in.budgeted)
	}
	in.size, in.budgeted = 0, 0
}

func (in *intake) leavePlace() {
	if in.stopTimer(); in.held != nil {
		<-in.held.places
		in.held = nil
	}
}

// metered makes a request grow by what is read.
type metered struct {
	io.Reader
	intake *intake
}

func (m metered) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p[:min(len(p), smallRequest)])
	m.intake.sender.delivered.Add(int64(n)) // inflating is progress too, though the connection is quiet
	if stopped := m.intake.grow(n); stopped != nil {
		return 0, stopped
	}
	if err != nil && errors.Is(context.Cause(m.intake.ctx), errTooSlow) {
		err = errTooSlow
	}
	return n, err
}
