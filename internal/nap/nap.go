// Package nap sleeps: for a time, for an event, or between the steps of long work.
package nap

import (
	"context"
	"time"
)

const (
	work = 3 * time.Millisecond
	rest = time.Millisecond

	// stepsPerLook spares Step the cost of reading the clock.
	stepsPerLook = 128
)

// Worker keeps one goroutine's long work from stalling requests. The zero Worker is ready.
//
// Go looks for network input when a processor falls idle, and otherwise only
// every 10 ms. On two cores, one busy goroutine and the collector are enough to
// make requests wait that long. Yielding does not help: the work must sleep.
type Worker struct {
	resumed time.Time
	steps   int
}

// Pause rests if a few milliseconds have passed since the last rest.
func (w *Worker) Pause() {
	if !w.resumed.IsZero() {
		if time.Since(w.resumed) < work {
			return
		}
		time.Sleep(rest)
	}
	w.resumed = time.Now()
}

// Step is Pause for a loop whose turns take about a microsecond or less.
func (w *Worker) Step() {
	if w.steps++; w.steps%stepsPerLook == 0 {
		w.Pause()
	}
}

// For waits for d, and reports false if ctx has ended.
func For(ctx context.Context, d time.Duration) bool { return Until(ctx, nil, time.Now().Add(d)) }

// Until waits for the event, or for the deadline unless that is zero. It reports
// false if ctx has ended.
func Until(ctx context.Context, event <-chan struct{}, deadline time.Time) bool {
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	select {
	case <-event:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
