package activity

import (
	"cmp"
	"slices"
	"time"
)

// A group that holds nothing any more is remembered for a week, so that a refused
// first write, or a tenant that puts and deletes, can be seen. The caps stop
// invented names from filling memory.
const (
	sweepEvery    = 5 * time.Second
	maxAbsent     = 1000
	maxAbsentName = 1024
)

type absentee struct {
	name    string
	active  time.Time
	written uint64
}

// sweep forgets the absent groups that are past those limits, and trims the sketches.
func (r *Recorder) sweep(exists func(group string) bool) {
	now := time.Now()
	var absent, dropped []absentee
	for name, g := range r.each {
		g.hot.trim(r.hotSlots())
		g.writers.turn(now)
		if last := g.timeline.last(); last.Keys == 0 && last.History == 0 {
			absent = append(absent, absentee{name, g.active, g.WrittenBytes})
		}
	}
	absent = slices.DeleteFunc(absent, func(a absentee) bool {
		if exists(a.name) {
			return true
		}
		expired := now.Sub(a.active) > Week || len(a.name) > maxAbsentName
		if expired {
			dropped = append(dropped, a)
		}
		return expired
	})
	if len(absent) > maxAbsent {
		// Half of the places go to those that wrote most, and the rest to the latest.
		slices.SortFunc(absent, func(a, b absentee) int {
			return cmp.Or(cmp.Compare(b.written, a.written), b.active.Compare(a.active))
		})
		slices.SortFunc(absent[maxAbsent/2:], func(a, b absentee) int { return b.active.Compare(a.active) })
		dropped = append(dropped, absent[maxAbsent:]...)
	}
	for _, a := range dropped {
		r.mu.Lock()
		if g := r.groups[a.name]; g != nil && g.active.Equal(a.active) {
			delete(r.groups, a.name)
		}
		r.mu.Unlock()
	}
}

// each yields every group with the lock held, and lets go of it in between.
func (r *Recorder) each(yield func(string, *group) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, g := range r.groups {
		if !yield(name, g) {
			return
		}
		r.mu.Unlock()
		r.mu.Lock() // a waiting writer gets its turn here
	}
}
