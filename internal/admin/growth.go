package admin

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	sampleInterval = 5 * time.Minute
	// A forecast from a shorter period would be noise.
	minForecastPeriod = 10 * time.Second
	maxForecast       = 365 * 24 * time.Hour
)

// growth keeps two samples of every group and measures against the older, so
// "recent" is the last one to two sample intervals.
type growth struct {
	mu           sync.Mutex
	older, newer *sample // never changed once stored
}

type sample struct {
	at     time.Time
	rules  *keyspace.Rules
	groups map[string]api.Amount
}

func (g *growth) run(ctx context.Context, enforcer *enforce.Enforcer) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		if enforcer.Health().Built {
			g.observe(time.Now(), enforcer.Policy().Rules, enforcer.Usage)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// observe takes a sample if one is due. Only one goroutine calls it.
func (g *growth) observe(now time.Time, rules *keyspace.Rules, usage func() enforce.Report) {
	previous := g.newer
	if previous != nil && previous.rules != rules && !previous.rules.SameGroups(rules) {
		previous = nil // keys that a new rule finds are not growth
	}
	if previous != nil && now.Sub(previous.at) < sampleInterval {
		return
	}
	report := usage()
	next := &sample{at: now, rules: rules, groups: make(map[string]api.Amount, len(report.Groups))}
	for _, group := range report.Groups {
		next.groups[group.Name] = api.Amount(group.Usage)
	}
	if previous == nil {
		previous = next
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.older, g.newer = previous, next
}

// annotate fills in growth and forecasts, and returns the seconds they rest on.
func (g *growth) annotate(now time.Time, groups []api.Group) int64 {
	g.mu.Lock()
	base := g.older
	g.mu.Unlock()
	if base == nil {
		return 0
	}
	period := now.Sub(base.at)
	for i := range groups {
		group := &groups[i]
		before := base.groups[group.Name]
		group.GrowthBytes = group.Bytes - before.Bytes
		if period < minForecastPeriod || group.Fullness() >= 1 {
			continue
		}
		periods := min(periodsLeft(before.Bytes, group.Bytes, group.MaxBytes), periodsLeft(before.Keys, group.Keys, group.MaxKeys))
		if seconds := periods * period.Seconds(); seconds <= maxForecast.Seconds() {
			group.SecondsUntilFull = new(int64(math.Ceil(seconds)))
		}
	}
	return int64(math.Ceil(period.Seconds()))
}

func periodsLeft(before, now int64, limit *int64) float64 {
	if limit == nil || now <= before {
		return math.Inf(1)
	}
	return float64(*limit-now) / float64(now-before)
}
