package admin

import (
	"context"
	"net/http"
)

// How many requests of each kind may wait for their turn.
const (
	maxWaitingWalks   = 8
	maxWaitingReports = 256
)

// turns runs costly requests one at a time, so that readers of the admin
// listener take the time and the memory of one, however many they are.
type turns struct {
	admitted chan struct{} // running or waiting
	running  chan struct{}
}

func newTurns(maxWaiting int) *turns {
	return &turns{admitted: make(chan struct{}, 1+maxWaiting), running: make(chan struct{}, 1)}
}

func (t *turns) do(ctx context.Context, work func() *failure) *failure {
	select {
	case t.admitted <- struct{}{}:
		defer func() { <-t.admitted }()
	default:
		return fail(http.StatusTooManyRequests, "%d requests like this one are waiting already: try again", cap(t.admitted)-1)
	}
	select {
	case t.running <- struct{}{}:
		defer func() { <-t.running }()
	case <-ctx.Done():
		return fail(http.StatusServiceUnavailable, "%v", ctx.Err())
	}
	return work()
}
