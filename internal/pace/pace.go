// Package pace keeps long background work from stalling requests.
//
// Go looks for network input when a processor falls idle, and otherwise only
// every 10 ms. On two cores, one busy goroutine and the collector are enough to
// make requests wait that long. Yielding does not help: the work must sleep.
package pace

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

// Pacer is for one goroutine's piece of work. The zero Pacer is ready.
type Pacer struct {
	resumed time.Time
	steps   int
}

// Pause rests if a few milliseconds have passed since the last rest.
func (p *Pacer) Pause() {
	if !p.resumed.IsZero() {
		if time.Since(p.resumed) < work {
			return
		}
		time.Sleep(rest)
	}
	p.resumed = time.Now()
}

// Step is Pause for a loop whose turns take about a microsecond or less.
func (p *Pacer) Step() {
	if p.steps++; p.steps%stepsPerLook == 0 {
		p.Pause()
	}
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
