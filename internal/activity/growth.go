package activity

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	sampleInterval = 5 * time.Minute
	// A forecast from a shorter period would be noise.
	minForecastPeriod = 10 * time.Second
	maxForecast       = 365 * 24 * time.Hour
)

// Growth keeps two samples of every group and measures against the older, so
// "recent" is the last one to two sample intervals.
type Growth struct {
	older atomic.Pointer[Sample]
	newer *Sample
}

// Sample is the usage of every group at one moment.
type Sample struct {
	At     time.Time
	Groups map[string]accounting.Usage
	rules  *keyspace.Rules
}

// Observe takes a sample if one is due. Only one goroutine may call it.
func (g *Growth) Observe(now time.Time, rules *keyspace.Rules, groups func() map[string]accounting.Usage) {
	previous := g.newer
	if previous != nil && previous.rules != rules && !previous.rules.SameGroups(rules) {
		previous = nil // keys that a new rule finds are not growth
	}
	if previous != nil && now.Sub(previous.At) < sampleInterval {
		return
	}
	if g.newer = (&Sample{now, groups(), rules}); previous == nil {
		previous = g.newer
	}
	g.older.Store(previous)
}

// Base returns the sample to measure against, or nil if there is none yet.
func (g *Growth) Base() *Sample { return g.older.Load() }

// UntilFull forecasts when a group that now holds used will reach a limit.
func (s *Sample) UntilFull(now time.Time, group string, used accounting.Usage, l *keyspace.Limits) (left time.Duration, ok bool) {
	before, period := s.Groups[group], now.Sub(s.At)
	nanoseconds := float64(period) * min(periodsLeft(before.Bytes, used.Bytes, l.MaxBytes), periodsLeft(before.Keys, used.Keys, l.MaxKeys))
	return time.Duration(nanoseconds), period >= minForecastPeriod && nanoseconds > 0 && nanoseconds <= float64(maxForecast)
}

func periodsLeft(before, now, limit int64) float64 {
	switch {
	case limit != keyspace.NoLimit && now >= limit:
		return 0
	case limit == keyspace.NoLimit || now <= before:
		return math.Inf(1)
	}
	return float64(limit-now) / float64(now-before)
}
