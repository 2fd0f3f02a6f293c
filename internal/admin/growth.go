package admin

import (
	"context"
	"math"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/pace"
)

func (h *Handler) observeGrowth(ctx context.Context) {
	for ; ctx.Err() == nil; pace.Sleep(ctx, time.Second) {
		if h.enforcer.Health().Built {
			h.growth.Observe(time.Now(), h.enforcer.Policy().Rules, h.sizes)
		}
	}
}

func (h *Handler) sizes() map[string]accounting.Usage {
	sizes := map[string]accounting.Usage{}
	for _, g := range h.enforcer.Usage().Groups {
		sizes[g.Name] = g.Usage
	}
	return sizes
}

// addGrowth fills in growth and forecasts, and the seconds that they rest on.
func (h *Handler) addGrowth(usage *api.Usage) {
	base, now, policy := h.growth.Base(), time.Now(), h.enforcer.Policy()
	if base == nil {
		return
	}
	seconds := func(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }
	usage.GrowthSeconds = seconds(now.Sub(base.At))
	for i := range usage.Groups {
		g := &usage.Groups[i]
		g.GrowthBytes = g.Bytes - base.Groups[g.Name].Bytes
		if left, ok := base.UntilFull(now, g.Name, accounting.Usage(g.Amount), new(policy.Limits(g.Name))); ok {
			g.SecondsUntilFull = new(seconds(left))
		}
	}
}
