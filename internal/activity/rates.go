package activity

import (
	"slices"
	"time"
)

// Rates is a group's load in each second of a period.
type Rates struct{ Requests, ReadBytes, SentBytes, CallSeconds float64 }

// stretch is the load of some time, within which it is taken to have been even.
type stretch struct {
	from, to                   int64 // Unix milliseconds
	requests, read, sent, took float32
}

// stretches is a group's load over the week, oldest first. Idle time has none, and
// a stretch may be half as long as it is old, so a busy week takes about 40.
type stretches []stretch

func newStretch(from, to time.Time, before, after flow) stretch {
	return stretch{
		from.UnixMilli(), max(to.UnixMilli(), from.UnixMilli()+1),
		float32(after.Requests - before.Requests), float32(after.ReadBytes - before.ReadBytes),
		float32(after.SentBytes - before.SentBytes), float32((after.Took - before.Took).Seconds()),
	}
}

func (all *stretches) add(latest stretch) {
	now, kept := latest.to, (*all)[:0]
	for _, s := range *all {
		if n := len(kept); n > 0 && 2*(s.to-kept[n-1].from) <= now-s.to {
			k := &kept[n-1]
			*k = stretch{k.from, s.to, k.requests + s.requests, k.read + s.read, k.sent + s.sent, k.took + s.took}
		} else if now-s.to < Week.Milliseconds() {
			kept = append(kept, s)
		}
	}
	*all = append(kept, latest)
}

// rates spreads over the period what lies within it, of all and of the open stretch.
func (all stretches) rates(open stretch, now time.Time, period time.Duration) (r Rates) {
	start := now.Add(-period).UnixMilli()
	add := func(s stretch) {
		part := float64(s.to-max(s.from, start)) / float64(s.to-s.from) / period.Seconds()
		r = Rates{r.Requests + part*float64(s.requests), r.ReadBytes + part*float64(s.read), r.SentBytes + part*float64(s.sent), r.CallSeconds + part*float64(s.took)}
	}
	if open.to > start {
		add(open)
	}
	for _, s := range slices.Backward(all) {
		if s.to <= start {
			break
		}
		add(s)
	}
	return r
}
