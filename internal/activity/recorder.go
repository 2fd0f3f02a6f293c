// Package activity keeps what is only observed: counters, hot keys, writers, a week's
// timelines and the log's notices. Nothing is decided from it.
package activity

import (
	"context"
	"iter"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// Counters is what a group has done since the proxy started, or since an earlier
// run did whose file was loaded.
type Counters struct {
	WrittenBytes uint64
	Violations
	ByLimit map[string]Violations // by the limit's setting; replaced, never changed, so that copies are safe
	Paced   uint64                // writes that the brake paced, or would have in hard mode

	Changed     time.Time // when its keys last did
	LastRefusal Refusal
}

// Violations counts writes that did not fit.
type Violations struct {
	Warned   uint64 // hard mode would have refused them
	Rejected uint64
}

// Totals counts what belongs to no group.
type Totals struct {
	StaleAllowed, StaleRejected uint64 // growth, while the ledger was stale
	PacedLeases                 uint64 // grants that the brake paced, or would have
}

// Recorder is safe for concurrent use, and none of its methods waits for the log.
type Recorder struct {
	mu     sync.Mutex
	groups map[string]*group
	hot    hotKeys

	writers, grantees writers
	notices
	totals Totals
	week   week

	firstRevision int64 // that the watch has shown in this run
	rounded       bool  // a round has ended in this run, under the present rules
	regrouped     bool  // the rules have changed since the last round ended
}

type group struct {
	Counters
	timeline Timeline
	hot      hotKeys
	writers  writers
	active   time.Time

	saidNear, saidWarned, saidRejected, saidPaced time.Time
}

// NewRecorder returns a Recorder that writes its notices to log, unless that is nil.
func NewRecorder(log *zap.Logger) *Recorder {
	return &Recorder{groups: map[string]*group{}, notices: newNotices(log)}
}

// Run writes the notices and forgets groups that no longer exist, until ctx ends.
func (r *Recorder) Run(ctx context.Context, exists func(group string) bool) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { r.write(ctx) })
	for nap.For(ctx, sweepEvery) {
		r.sweep(exists)
	}
}

func (r *Recorder) group(name []byte, now time.Time) *group {
	g := r.groups[string(name)]
	if g == nil {
		g = new(group)
		r.groups[string(name)] = g
	}
	g.active = now
	return g
}

// named is group, for a name that is a string already.
func (r *Recorder) named(name string, now time.Time) *group {
	if g := r.groups[name]; g != nil {
		g.active = now
		return g
	}
	return r.group([]byte(name), now)
}

// Group returns one group's counters.
func (r *Recorder) Group(name string) Counters {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g := r.groups[name]; g != nil {
		return g.Counters
	}
	return Counters{}
}

// Written returns the bytes written to a group. The group "" is all keys.
func (r *Recorder) Written(name string) uint64 {
	if name != "" {
		return r.Group(name).WrittenBytes
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.week.All.last().Written
}

// Knows reports whether anything is remembered of a group.
func (r *Recorder) Knows(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.groups[name] != nil
}

// Groups yields every group's counters, and lets writes be recorded in between.
// A group that comes or goes meanwhile may be missed, or come up twice.
func (r *Recorder) Groups() iter.Seq2[string, Counters] {
	return func(yield func(string, Counters) bool) {
		r.mu.Lock()
		for name, g := range r.groups {
			counters := g.Counters
			if r.mu.Unlock(); !yield(name, counters) {
				return
			}
			r.mu.Lock()
		}
		r.mu.Unlock()
	}
}

// Unchecked records growth that was allowed or rejected because the ledger was stale.
func (r *Recorder) Unchecked(allowed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !allowed {
		r.totals.StaleRejected++
		return
	}
	if r.totals.StaleAllowed++; r.due(&r.saidAllowed) {
		r.say(zap.WarnLevel, "the ledger is stale: letting writes to hard groups through unchecked")
	}
}

// Totals returns the counters that belong to no group.
func (r *Recorder) Totals() Totals {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.totals
}
