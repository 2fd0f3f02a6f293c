package proxy

import (
	"cmp"
	"slices"
	"time"
)

// A client that has stopped reading keeps its claims for ever, and only closing its
// connection makes gRPC let go of them. That is done only when its replies are in
// somebody's way, because etcd too lets a client pause. A client that holds much but
// reads, such as a kube-apiserver that is starting, is never cut off.
//
// Behind each stream that is not read, etcd also fills a window of flow control, which
// no claim covers and nothing can stop. When those windows would overdraw the budget,
// there is no time for the usual patience. A healthy client can pause that long, too.
// So those go first that have had the most windows stalled for the longest, and windows
// always have a part of the budget, whatever the clients that read have claimed.

const (
	// A connection has stopped reading while it takes less than stallBytes.
	patience      = 10 * time.Second
	shortPatience = 300 * time.Millisecond
	lookEvery     = 100 * time.Millisecond

	// etcdWindow is the window that package upstream gives a watch.
	etcdWindow = 256 << 10
	// stalledStream allows as much again for rounded buffers, and for the stream itself.
	stalledStream = 2 * etcdWindow
	// windowsPart of the budget is there for stalled streams even when it is spent.
	windowsPart = 4
)

// follow makes the looks include r.
func (b *budget) follow(r *reader) {
	if b.owed[r] = struct{}{}; b.looks == nil {
		b.looks = time.AfterFunc(lookEvery, func() {
			for _, r := range b.look() {
				r.cut()
			}
		})
	}
}

// look drops the readers that must be cut off, and returns them. It counts looks
// rather than time, so that a pause of the proxy's own is not blamed on a client.
func (b *budget) look() (cut []*reader) {
	b.mu.Lock()
	defer b.mu.Unlock()
	stalled := b.stalled()
	slices.SortFunc(stalled, func(x, y *reader) int { return cmp.Compare(y.holds(), x.holds()) })
	stalled = slices.DeleteFunc(stalled, func(r *reader) bool {
		if r.quiet >= patience && r.inTheWay() {
			r.drop()
			cut = append(cut, r)
		}
		return r.closed
	})
	cut = append(cut, b.dropOverdrawing(stalled)...)
	if len(cut) > 0 {
		// Those that came with the stalled ones are likely to stall in their turn.
		slices.Reverse(b.waiting)
	}
	if b.serveAll(); len(b.owed) > 0 {
		b.looks.Reset(lookEvery)
	} else {
		b.looks = nil
	}
	return cut
}

// dropOverdrawing drops stalled readers until the windows of the rest fit, and returns them.
func (b *budget) dropOverdrawing(stalled []*reader) (cut []*reader) {
	var all int64
	windows := make(map[*reader]int64, len(stalled)) // as of now, since streams go on without the lock
	for _, r := range stalled {
		windows[r] = r.windows()
		all += windows[r]
	}
	blame := func(r *reader) int64 { return windows[r] * int64(min(r.quiet, patience)/lookEvery) }
	slices.SortFunc(stalled, func(x, y *reader) int { return cmp.Compare(blame(y), blame(x)) })
	for _, r := range stalled {
		if all <= max(b.limit-b.used, b.limit/windowsPart) {
			break
		}
		all -= windows[r]
		r.drop()
		cut = append(cut, r)
	}
	return cut
}

// stalled returns the readers that have not read for shortPatience or longer.
func (b *budget) stalled() (stalled []*reader) {
	for r := range b.owed {
		switch written := r.written.Load(); {
		case r.unsent == 0:
			delete(b.owed, r)
		case written-r.mark >= stallBytes:
			r.mark, r.quiet = written, 0
		default:
			if r.quiet += lookEvery; r.quiet >= shortPatience {
				stalled = append(stalled, r)
			}
		}
	}
	return stalled
}

// windows returns what r's stalled streams may come to take. Nobody is granted more than
// half of the budget, so anything above that also came unasked, in replies that were
// larger than foreseen.
func (r *reader) windows() int64 {
	return min(r.streams.Load(), r.blocked.Load()+int64(len(r.queue)))*stalledStream + max(r.held-r.budget.limit/2, 0)
}

// inTheWay reports whether a reply waits because of what r holds.
func (r *reader) inTheWay() bool {
	b := r.budget
	return len(r.queue) > 0 || len(b.waiting) > 0 && (b.used > b.limit/2 || r.holds() > r.held)
}
