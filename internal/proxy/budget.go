package proxy

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A reply is held whole from the moment that it is read from etcd until its client
// has taken the last byte. All replies share one budget, and each claims its size
// there before it is read. One that does not fit stays in etcd, where it would also
// be without the proxy, and a call whose size can be foreseen is not even sent.
//
// The budget is shared as a switch shares its buffer, by Choudhury and Hahne's dynamic
// threshold: the more a connection holds, the more it must leave free. So a client
// that does not read soon waits for itself, while most of the budget is still there
// for the others. A large reply must also leave as much again as it takes, so that
// many such clients together still leave room for anything smaller.
//
// Two exceptions keep everyone moving. A connection may always hold smallReply. And
// one reply at a time passes outside the budget, or a very large one never would.
//
// Nobody waits while holding a claim for the same reply, so every claim ends as soon
// as its client reads. unread.go deals with the clients that never do.

const (
	smallReply = 64 << 10
	// replyOverhead is about what gRPC keeps for a queued reply, beside its bytes.
	replyOverhead = 512
	// leaveFree is how many times what it holds a connection must leave free, to take a large reply.
	leaveFree = 4
)

var errConnectionClosed = status.Error(codes.Unavailable, "quotaproxy: the client's connection is closed")

type budget struct {
	limit   int64
	metrics *metrics

	mu      sync.Mutex
	used    int64                // the sum of what readers hold
	outside *claim               // the one that is not counted, or nil
	waiting []*reader            // those that have a queue, in the order of their turns
	owed    map[*reader]struct{} // those that have had unsent replies since the last look
	looks   *time.Timer          // runs while owed is not empty
}

// reader is one connection's part in the budget.
type reader struct {
	budget  *budget
	cut     func()       // closes the connection
	written atomic.Int64 // grows with every write; only differences matter
	streams atomic.Int64 // that are open
	blocked atomic.Int64 // those that are not read from etcd until the client takes a reply

	// Under the budget's lock.
	held   int64
	queue  []*claim
	unsent int           // claims whose reply waits for the client
	mark   int64         // what was written when it last made progress
	quiet  time.Duration // since then
	closed bool
}

// claim is one reply's part in the budget. Its zero size holds nothing.
type claim struct {
	reader *reader

	// Under the budget's lock.
	size    int64
	unsent  bool
	wanted  int64      // while it is queued
	granted chan error // of the same
}

// fits reports whether r may take n bytes more of the budget.
func (r *reader) fits(n int64) bool {
	free := r.budget.limit - r.budget.used
	if n <= smallReply {
		return r.held+n <= max(free, smallReply)
	}
	return leaveFree*r.held+2*n <= free
}

// grant gives an empty claim n bytes, if it may have them now.
func (c *claim) grant(n int64) bool {
	r, b := c.reader, c.reader.budget
	if !r.fits(n) {
		// The way outside is for a reply that is large, not for a client that holds much.
		if b.outside != nil || n <= smallReply || r.held > n {
			return false
		}
		b.outside = c
	}
	c.resize(n)
	return true
}

func (c *claim) resize(n int64) {
	r, b := c.reader, c.reader.budget
	if b.outside != c && !r.closed {
		r.held += n - c.size
		b.used += n - c.size
	} else if b.outside == c && n == 0 {
		b.outside = nil
	}
	c.size = n
}

// try is take, for a claim that must not wait. It reports whether it has the bytes.
func (c *claim) try(n int64) bool {
	b := c.reader.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return !c.reader.closed && c.tryLocked(n)
}

func (c *claim) tryLocked(n int64) bool {
	if n <= c.size || c.reader.budget.outside == c {
		c.change(n)
		return true
	}
	c.resize(0)
	return c.grant(n)
}

// take waits until the claim is for n bytes. Its error is a status.
func (c *claim) take(ctx context.Context, n int64) error {
	r, b := c.reader, c.reader.budget
	b.mu.Lock()
	if r.closed {
		b.mu.Unlock()
		return errConnectionClosed
	}
	if c.tryLocked(n) {
		b.mu.Unlock()
		return nil
	}
	granted := make(chan error, 1)
	c.wanted, c.granted = n, granted
	if r.queue = append(r.queue, c); len(r.queue) == 1 {
		b.waiting = append(b.waiting, r)
	}
	b.mu.Unlock()

	b.metrics.waitingReplies.Inc()
	defer b.metrics.waitingReplies.Dec()
	select {
	case err := <-granted:
		return err
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	r.queue = slices.DeleteFunc(r.queue, func(queued *claim) bool { return queued == c })
	b.dropServed()
	return endedBy(ctx)
}

// send says that a reply which takes n bytes now waits for the client. It is in
// memory already, so it counts whether or not it fits.
func (c *claim) send(n int64) {
	r, b := c.reader, c.reader.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.change(n); c.unsent || r.closed {
		return
	}
	c.unsent = true
	if r.unsent++; r.unsent == 1 {
		r.mark, r.quiet = r.written.Load(), 0
		b.follow(r)
	}
}

// release empties the claim, which may be nil or empty already.
func (c *claim) release() {
	if c == nil {
		return
	}
	b := c.reader.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.unsent {
		c.unsent = false
		c.reader.unsent--
	}
	c.change(0)
}

// change resizes the claim, and passes on what that frees. A small amount is not
// worth a walk of all who wait, which the next look makes anyway.
func (c *claim) change(n int64) {
	r, b, freed := c.reader, c.reader.budget, c.size-n
	wasOutside := b.outside == c
	switch c.resize(n); {
	case freed <= 0 || len(b.waiting) == 0:
	case freed > smallReply || wasOutside || len(b.owed) == 0:
		b.serveAll()
	case len(r.queue) > 0:
		r.serve()
		b.dropServed()
	}
}

// serve grants what fits of r's queue, and reports whether anything did.
func (r *reader) serve() bool {
	before, full := len(r.queue), false
	r.queue = slices.DeleteFunc(r.queue, func(c *claim) bool {
		if full || !c.grant(c.wanted) {
			full = full || c.wanted <= smallReply // so little is left that the rest need not ask
			return false
		}
		c.granted <- nil
		return true
	})
	return len(r.queue) < before
}

// serveAll gives each reader its turn. Those that got something go to the back.
func (b *budget) serveAll() {
	var served []*reader
	b.waiting = slices.DeleteFunc(b.waiting, func(r *reader) bool {
		got := r.serve()
		if got && len(r.queue) > 0 {
			served = append(served, r)
		}
		return got
	})
	b.waiting = append(b.waiting, served...)
}

func (b *budget) dropServed() {
	b.waiting = slices.DeleteFunc(b.waiting, func(r *reader) bool { return len(r.queue) == 0 })
}

// close gives back all that r holds: gRPC drops a closed connection's replies without a word.
func (r *reader) close() {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.drop() {
		b.serveAll()
	}
}

// drop reports whether r held anything.
func (r *reader) drop() (held bool) {
	b := r.budget
	held = r.holds() > 0
	if b.outside != nil && b.outside.reader == r {
		b.outside = nil
	}
	b.used, r.held, r.closed = b.used-r.held, 0, true
	delete(b.owed, r)
	if len(r.queue) > 0 {
		for _, c := range r.queue {
			c.granted <- errConnectionClosed
		}
		r.queue = nil
		b.dropServed()
	}
	return held
}

// holds is held, with what r has outside the budget.
func (r *reader) holds() int64 {
	if c := r.budget.outside; c != nil && c.reader == r {
		return r.held + c.size
	}
	return r.held
}

// inUse returns the bytes of all claims.
func (b *budget) inUse() float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.outside != nil {
		return float64(b.used + b.outside.size)
	}
	return float64(b.used)
}
