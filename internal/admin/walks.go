package admin

import (
	"context"
	"net/http"
)

const maxWaitingWalks = 8

// walks runs passes over the whole ledger one at a time, so that readers of the
// admin listener can take at most one core from the writes.
type walks struct {
	admitted chan struct{} // running or waiting
	running  chan struct{}
}

func newWalks() *walks {
	return &walks{admitted: make(chan struct{}, 1+maxWaitingWalks), running: make(chan struct{}, 1)}
}

func (w *walks) do(ctx context.Context, walk func()) *failure {
	select {
	case w.admitted <- struct{}{}:
		defer func() { <-w.admitted }()
	default:
		return fail(http.StatusTooManyRequests, "%d requests for top keys are waiting already: try again", maxWaitingWalks)
	}
	select {
	case w.running <- struct{}{}:
		defer func() { <-w.running }()
	case <-ctx.Done():
		return fail(http.StatusServiceUnavailable, "%v", ctx.Err())
	}
	walk()
	return nil
}
