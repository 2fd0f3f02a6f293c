package activity

import (
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	sparklineSteps = 24
	// A shorter break in the watch goes unremarked.
	leastGap = 10 * time.Second
	maxGaps  = 100
)

// week is what the Recorder remembers beside its groups.
//
// Timelines follow the watch, revision by revision, so they miss no peak. Much
// reaches the ledger by other ways: a scan, a compaction, new rules. So the
// Recorder's caller also shows it every group from time to time, in a round.
type week struct {
	Cluster        uint64    // etcd's id; 0 until it is known
	Began, Watched time.Time // the first and the last time that the ledger was fresh
	Gaps           []gap     // in between, oldest first
	Revision       int64     // the last that was recorded
	All            Timeline  // of all keys
	File           Timeline  // etcd's: Bytes is its size, and History what is in use

	Selections map[string]selection // by rule; replaced, never changed
	KnowsRules bool                 // gob does not tell an empty map from none
}

type gap struct{ From, To time.Time }

// Revised records what one revision did to a group.
func (r *Recorder) Revised(now time.Time, name string, before accounting.Usage, after accounting.Holding, written int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.named(name, now)
	r.startFrom(g, now, accounting.Holding{Usage: before})
	g.WrittenBytes, g.Changed = g.WrittenBytes+uint64(written), now
	g.timeline.record(newPoint(now, after, g.WrittenBytes))
}

// startFrom gives g's timeline a first point. It begins anew if new rules have
// given the group other keys, since those are not growth.
func (r *Recorder) startFrom(g *group, now time.Time, h accounting.Holding) {
	if r.regrouped && g.timeline.last().usage() != h.Usage {
		g.timeline = nil
	}
	if len(g.timeline) == 0 {
		g.timeline.record(newPoint(now, h, g.WrittenBytes))
	}
}

// RevisedAll records what all keys hold after a revision, and what it wrote.
func (r *Recorder) RevisedAll(now time.Time, revision int64, before accounting.Usage, after accounting.Holding, written int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := &r.week
	if w.Revision = revision; len(w.All) == 0 {
		w.All.record(newPoint(now, accounting.Holding{Usage: before}, 0))
	}
	w.All.record(newPoint(now, after, w.All.last().Written+uint64(written)))
}

// Regrouped records that the rules now put keys in other groups.
func (r *Recorder) Regrouped() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.regrouped, r.rounded = true, false
}

// Holds records what a group holds now, as part of a round.
func (r *Recorder) Holds(now time.Time, name string, h accounting.Holding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.groups[name]
	if g == nil {
		g = r.named(name, now)
	}
	if r.rounded { // so a group that the last round did not show has grown from nothing
		r.startFrom(g, now, accounting.Holding{})
	} else {
		r.startFrom(g, now, h)
	}
	if g.timeline.last().usage() != h.Usage {
		g.active, g.Changed = now, now
	}
	g.timeline.record(newPoint(now, h, g.WrittenBytes))
	g.timeline.expire(now.Unix())
}

// EndRound records that Holds has been called for every group, and what all keys hold.
func (r *Recorder) EndRound(now time.Time, revision int64, all accounting.Holding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.regrouped, r.rounded, r.week.Revision = false, true, revision
	r.week.All.record(newPoint(now, all, r.week.All.last().Written))
}

// Watching records that the ledger is fresh. Call it every second or more often.
func (r *Recorder) Watching(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := &r.week
	now = now.Round(0) // the wall clock also counts a machine's sleep
	if w.Began.IsZero() || now.Before(w.Began) {
		w.Began = now
	} else if now.Sub(w.Watched) > leastGap {
		w.Gaps = append(w.Gaps, gap{w.Watched, now})
	}
	if w.Watched = now; len(w.Gaps) > maxGaps { // the two oldest become one, as long as both
		w.Gaps[1].From = w.Gaps[1].From.Add(-w.Gaps[0].To.Sub(w.Gaps[0].From))
		w.Gaps = slices.Delete(w.Gaps, 0, 1)
	}
}

// Watched returns how far back the timelines go, and for how much of that time
// the ledger was not fresh or the proxy was down.
func (r *Recorder) Watched(now time.Time) (span, missed time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := &r.week
	if w.Began.IsZero() {
		return 0, 0
	}
	span = max(0, min(now.Sub(w.Began), Week))
	for _, g := range w.Gaps {
		missed += max(0, min(g.To.Sub(g.From), g.To.Sub(now.Add(-span))))
	}
	if open := now.Sub(w.Watched); open > leastGap {
		missed += open
	}
	return span, min(missed, span)
}

// Trend is what a group's timeline says of a period that ends now.
type Trend struct {
	Growth    int64
	Written   uint64
	Sparkline []int64       // nil unless asked for, or if the size stayed the same
	Peak      int64         // of the whole week
	UntilFull time.Duration // 0 if there is no forecast
}

// Trend sums up the period for one group.
func (r *Recorder) Trend(now time.Time, period time.Duration, name string, limits *keyspace.Limits, sparkline bool) Trend {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.groups[name]
	if g == nil || len(g.timeline) == 0 {
		return Trend{}
	}
	t, start, end := g.timeline, now.Add(-period).Unix(), now.Unix()
	first, last := t[t.before(start)], t.last()
	trend := Trend{
		Growth: last.Bytes - first.Bytes, Written: last.Written - first.Written,
		Peak: t.peak(now.Add(-Week).Unix()), UntilFull: t.untilFull(end, limits),
	}
	if sparkline {
		trend.Sparkline = t.sizes(start, end, sparklineSteps)
	}
	return trend
}

// Timeline returns a group's timeline from the start of the period until now.
// The group "" is all keys.
func (r *Recorder) Timeline(now time.Time, period time.Duration, name string) Timeline {
	r.mu.Lock()
	defer r.mu.Unlock()
	var t Timeline
	if name == "" {
		t = r.week.All
	} else if g := r.groups[name]; g != nil {
		t = g.timeline
	}
	return t.cut(now.Add(-period).Unix(), now.Unix())
}

// FileTimeline is Timeline for etcd's file. Its Bytes are the file's size, and
// its History is what is in use.
func (r *Recorder) FileTimeline(now time.Time, period time.Duration) Timeline {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.week.File.cut(now.Add(-period).Unix(), now.Unix())
}
