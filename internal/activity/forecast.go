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
	outweighs = 10
	// A pause ends a run if it is this many times as long as what it is compared with.
	farLonger   = 3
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
	latest := t.latestRun(figure)
	pace := t.pace(now, latest, figure)
	if pace == 0 && latest.mayBeBatch() {
		pace = t.trend(now, figure, 45, 2*60, 5*60)
	}
	seconds := float64(left) / pace // infinite at no pace
	if float64(now-latest.end) > seconds {
		return math.Inf(1) // at that pace it would be full by now
	}
	return seconds
}

// rise is what a figure gained in some seconds.
type rise struct{ gain, seconds int64 }

func (r rise) pace() float64 { return float64(r.gain) / float64(r.seconds) }

// run is a series of rises, which goes back until a fall or an unusually long pause.
type run struct {
	rise    // of all together
	largest rise
	rises   int
	fall    int64    // that came just before it
	end     int64    // when the figure last changed
	pause   int64    // the longest in it
	wait    int64    // the pause before the last change
	earlier Timeline // up to the last change, without it
}

// mayBeBatch reports whether the run may be one of many short ones, with pauses that
// would end each. It is not if it shows steady growth, which has then stopped.
func (r run) mayBeBatch() bool {
	return r.fall == 0 && (r.rises < mostRises || r.pause > farLonger*finestStep)
}

func (t Timeline) latestRun(figure func(Point) int64) run {
	r := run{pause: finestStep}
	var oldest Point
	for i := len(t) - 1; i > 0 && r.rises < mostRises; i-- {
		p := t[i]
		if figure(p) == figure(t[i-1]) {
			continue
		}
		if r.end == 0 {
			r.end, r.earlier, oldest = int64(p.At), t[:i], p
			continue
		}
		step := rise{figure(oldest) - figure(p), int64(oldest.At - p.At)}
		if r.rises == 0 {
			r.wait = step.seconds
		} else if step.seconds > farLonger*max(r.pause, r.seconds) {
			break
		}
		if r.pause = max(r.pause, step.seconds); step.gain < 0 {
			r.fall = -step.gain
			break
		}
		if step.gain > r.largest.gain {
			r.largest = step
		}
		r.gain, r.seconds, r.rises, oldest = r.gain+step.gain, r.seconds+step.seconds, r.rises+1, p
	}
	return r
}

// pace returns how fast a figure is rising, in each second, or 0 if it is not.
//
// No fixed window gives that. A long one dilutes growth that has just begun, and
// a short one takes a single write for a trend. So the pace is that of the latest
// run. It takes several rises to make a run, not counting one that alone would
// double the pace. The run is over once the next rise is well overdue, even if
// that rise then comes. A group that both rises and falls has no runs to speak
// of, and goes by its trend over longer times.
func (t Timeline) pace(now int64, r run, figure func(Point) int64) float64 {
	if rest := (rise{r.gain - r.largest.gain, r.seconds - r.largest.seconds}); r.pace() > 2*rest.pace() {
		r.rise, r.rises = rest, r.rises-1
	}
	late := r.wait > farLonger*r.earlier.latestRun(figure).pause
	switch {
	case now-r.end > 2*r.pause:
		return 0
	case !late && r.rises >= leastRises && r.seconds >= leastRun && r.gain > outweighs*r.fall:
		return r.pace()
	case r.fall == 0:
		return 0
	}
	return t.trend(now, figure, 15*60, 6*3600)
}

// trend returns the pace over the last four quarters, of the first of the given lengths
// at which the figure rose in each. It goes by the middle two of those four rises, so
// that one large write does not set it.
func (t Timeline) trend(now int64, figure func(Point) int64, quarters ...int64) float64 {
	for _, quarter := range quarters {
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
