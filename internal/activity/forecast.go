package activity

import (
	"math"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	leastRises, mostRises = 2, 8
	leastRun              = 8 // seconds
	// A run that follows a fall counts only if it has gained this many times as much.
	outweighs   = 10
	maxForecast = 365 * 24 * time.Hour
)

// untilFull forecasts when the group will reach a limit, and is 0 if it will not,
// or already has.
func (t Timeline) untilFull(now int64, l *keyspace.Limits) time.Duration {
	seconds := min(
		t.secondsUntil(now, l.MaxBytes, func(p Point) int64 { return p.Bytes }),
		t.secondsUntil(now, l.MaxKeys, func(p Point) int64 { return int64(p.Keys) }))
	if seconds > maxForecast.Seconds() {
		return 0
	}
	return time.Duration(seconds * float64(time.Second))
}

func (t Timeline) secondsUntil(now, limit int64, figure func(Point) int64) float64 {
	left := limit - figure(t.last())
	switch {
	case limit == keyspace.NoLimit:
		return math.Inf(1)
	case left <= 0:
		return 0
	}
	return float64(left) / t.pace(now, figure) // infinite at no pace
}

// pace returns how fast a figure is rising, in each second, or 0 if it is not.
//
// No fixed window gives that. A long one dilutes growth that has just begun, and
// a short one takes a single write for a trend. So the pace is that of the latest
// run of rises, which goes back until a fall or an unusually long pause. It takes
// several rises to make a run, and the run is over once the next rise is well
// overdue. A group that both rises and falls has no runs to speak of, and goes by
// its trend over longer times.
func (t Timeline) pace(now int64, figure func(Point) int64) float64 {
	var newest, oldest Point // of the run
	var rises, fall int64
	pause := int64(finestStep) // the longest in the run
	for i := len(t) - 1; i > 0 && rises < mostRises && fall == 0; i-- {
		p := t[i]
		if figure(p) == figure(t[i-1]) {
			continue
		}
		if newest.At == 0 {
			newest, oldest = p, p
			continue
		}
		gap := int64(oldest.At - p.At)
		if rises > 0 && gap > 3*max(pause, int64(newest.At-oldest.At)) {
			break
		}
		if pause = max(pause, gap); figure(p) > figure(oldest) {
			fall = figure(p) - figure(oldest)
		} else {
			oldest, rises = p, rises+1
		}
	}
	gain, run := figure(newest)-figure(oldest), int64(newest.At-oldest.At)
	switch {
	case now-int64(newest.At) > 2*pause:
		return 0
	case rises >= leastRises && run >= leastRun && gain > outweighs*fall:
		return float64(gain) / float64(run)
	case fall == 0:
		return 0
	}
	return t.trend(now, figure)
}

// trend returns the pace over the last hour, or else the last day, if the figure
// rose in each quarter of it. It goes by the middle two of those four rises, so
// that one large write does not set it.
func (t Timeline) trend(now int64, figure func(Point) int64) float64 {
	for _, quarter := range [...]int64{15 * 60, 6 * 3600} {
		var rises [4]int64
		for i := range int64(len(rises)) {
			rises[i] = figure(t.At(now-i*quarter)) - figure(t.At(now-(i+1)*quarter))
		}
		if slices.Sort(rises[:]); rises[0] > 0 {
			return float64(rises[1]+rises[2]) / float64(2*quarter)
		}
	}
	return 0
}
