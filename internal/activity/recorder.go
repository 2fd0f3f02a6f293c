// Package activity keeps what is only observed: counters, hot keys, growth and
// the log's notices. Nothing is decided from it.
package activity

import (
	"context"
	"hash/maphash"
	"iter"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// The counters of a group that holds no key are kept for a while, so that a
// refusal of its first write can be seen. The caps stop invented names from
// filling memory.
const (
	sweepEvery    = 5 * time.Second
	keepAbsent    = 10 * time.Minute
	maxAbsent     = 1000
	maxAbsentName = 1024
)

// Limits names the limits that can refuse a write, as the config file does.
var Limits = [...]string{"max_bytes", "max_keys", "max_write_rate", "database"}

// Counters is what a group has done since the proxy started.
type Counters struct {
	WrittenBytes uint64
	Violations
	ByLimit [len(Limits)]Violations
	Paced   uint64 // writes that the brake paced, or would have in hard mode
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
	notices
	totals Totals
}

type group struct {
	Counters
	hot    hotKeys
	active time.Time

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
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(sweepEvery):
			r.sweep(exists)
		}
	}
}

func (r *Recorder) sweep(exists func(group string) bool) {
	began, kept := time.Now(), 0
	for name := range r.Groups() {
		if exists(name) {
			continue
		}
		r.mu.Lock()
		if active := r.groups[name].active; active.After(began) || began.Sub(active) < keepAbsent && kept < maxAbsent && len(name) <= maxAbsentName {
			kept++
		} else {
			delete(r.groups, name)
		}
		r.mu.Unlock()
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

// Put records a put that the watch has shown. One that is not new was written
// before the proxy started, and is not counted.
func (r *Recorder) Put(now time.Time, c accounting.Change, rewrite bool, groups []keyspace.Match, isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	hash := maphash.Bytes(hashSeed, c.Key)
	r.hot.record(c.Key, hash, c.Size, rewrite, allHotKeys, now)
	for _, m := range groups {
		g := r.group(m.Group, now)
		g.hot.record(c.Key, hash, c.Size, rewrite, groupHotKeys, now)
		if isNew {
			g.WrittenBytes += uint64(c.Size)
		}
	}
}

// Emptied records that a group's last key is gone. Its counters are kept from now.
func (r *Recorder) Emptied(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.group([]byte(name), time.Now())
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

// Warned records a write that the named limit would have refused in hard mode.
func (r *Recorder) Warned(name, limit string, refusal error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.group([]byte(name), time.Now())
	g.Warned++
	g.ByLimit[slices.Index(Limits[:], limit)].Warned++
	r.violation(&g.saidWarned, "hard mode would have refused a write", name, limit, g.Warned, refusal)
}

// Rejected records a refusal that a client got.
func (r *Recorder) Rejected(name, limit string, refusal error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.group([]byte(name), time.Now())
	g.Rejected++
	g.ByLimit[slices.Index(Limits[:], limit)].Rejected++
	r.violation(&g.saidRejected, "refused a write", name, limit, g.Rejected, refusal)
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
