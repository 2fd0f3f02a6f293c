package activity

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// Week is how far back a timeline goes.
const Week = 7 * 24 * time.Hour

// A timeline keeps one point in each step, and the steps lengthen with age.
// Each step divides the next, so that a point never moves to an earlier one.
var steps = [...]struct{ upTo, length int64 }{ // in seconds
	{60, finestStep}, {15 * 60, 60}, {2 * 3600, 5 * 60}, {24 * 3600, 30 * 60}, {math.MaxInt64, 4 * 3600},
}

const (
	finestStep = 5
	// maxPoints is a little more than the steps of a week, so that a timeline
	// need not be thinned for every new point.
	maxPoints = 150
)

// Point is a group at one moment. It takes 40 bytes.
type Point struct {
	At      uint32 // Unix seconds
	Keys    uint32
	Bytes   int64
	Peak    int64 // the most bytes since the point before
	History int64
	Written uint64 // a running total
}

func newPoint(now time.Time, h accounting.Holding, written uint64) Point {
	return Point{uint32(now.Unix()), uint32(h.Keys), h.Bytes, h.Bytes, h.HistoryBytes, written}
}

func (p Point) usage() accounting.Usage { return accounting.Usage{Bytes: p.Bytes, Keys: int64(p.Keys)} }

// absorb makes p stand for itself and a later point.
func (p *Point) absorb(later Point) {
	later.Peak = max(later.Peak, p.Peak)
	*p = later
}

// Timeline is how a group has changed, oldest first. It has a point only where
// something changed, so an idle group takes one. Each point holds until the next.
// The first is where the group started from, and never absorbs another.
type Timeline []Point

func (t Timeline) last() Point {
	if len(t) == 0 {
		return Point{}
	}
	return t[len(t)-1]
}

// record adds p, and reports whether it differs from the last point.
func (t *Timeline) record(p Point) (changed bool) {
	last := t.last()
	if len(*t) > 0 && last.usage() == p.usage() && last.History == p.History && last.Written == p.Written {
		return false
	}
	p.At = max(p.At, last.At) // the clock may be set back
	if len(*t) > 1 && p.At/finestStep == last.At/finestStep {
		(*t)[len(*t)-1].absorb(p)
		return true
	}
	if len(*t) == maxPoints {
		t.thin(int64(p.At))
	} else if len(*t) == cap(*t) { // append would go past maxPoints
		*t = append(make(Timeline, 0, min(2*len(*t)+1, maxPoints)), *t...)
	}
	*t = append(*t, p)
	return true
}

// thin leaves one point in each step.
func (t *Timeline) thin(now int64) {
	t.expire(now)
	kept := (*t)[:1]
	for _, p := range (*t)[1:] {
		i := 0
		for now-int64(p.At) > steps[i].upTo {
			i++
		}
		if last := &kept[len(kept)-1]; len(kept) > 1 && int64(last.At)/steps[i].length == int64(p.At)/steps[i].length {
			last.absorb(p)
		} else {
			kept = append(kept, p)
		}
	}
	*t = kept
}

// expire drops what is older than a week, but for the point that held then.
func (t *Timeline) expire(now int64) {
	if i := t.before(now - int64(Week/time.Second)); i > 0 {
		*t = slices.Delete(*t, 0, i)
	}
}

// before returns the index of the point that held as the given second began, or 0.
func (t Timeline) before(second int64) int {
	return max(0, sort.Search(len(t), func(i int) bool { return int64(t[i].At) >= second })-1)
}

// At returns the point that held at the end of the given second, or else the first.
func (t Timeline) At(second int64) Point {
	if len(t) == 0 {
		return Point{}
	}
	return t[t.before(second+1)]
}

// peak returns the most bytes that the group has held since the given second.
func (t Timeline) peak(second int64) int64 {
	i := t.before(second)
	peak := t[i].Bytes
	for _, p := range t[i+1:] {
		peak = max(peak, p.Peak)
	}
	return peak
}

// cut copies the part from start to end, with a point at each.
func (t Timeline) cut(start, end int64) Timeline {
	if len(t) == 0 {
		t = Timeline{{}}
	}
	part := slices.Clone(t[t.before(start):])
	part[0].At, part[0].Peak = uint32(start), part[0].Bytes
	last := part.last()
	if len(part) == 1 || int64(last.At) < end {
		last.At, last.Peak = uint32(end), last.Bytes
		part = append(part, last)
	}
	return part
}

// sizes returns the bytes at n even steps from start to end, or nil if all are equal.
func (t Timeline) sizes(start, end, n int64) []int64 {
	first := t.before(start)
	if first == len(t)-1 {
		return nil
	}
	sizes := make([]int64, n)
	for i := range n {
		sizes[i] = t.At(start + (end-start)*i/(n-1)).Bytes
	}
	if sizes[0] = t[first].Bytes; slices.Min(sizes) == slices.Max(sizes) {
		return nil
	}
	return sizes
}
