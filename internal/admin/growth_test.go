package admin

import (
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

func reportOf(bytes, keys int64) func() enforce.Report {
	return func() enforce.Report {
		return enforce.Report{Groups: []enforce.GroupReport{{Name: "g", Usage: accounting.Usage{Bytes: bytes, Keys: keys}}}}
	}
}

func TestForecast(t *testing.T) {
	var g growth
	start := time.Now()
	g.observe(start, compile(t, sampleRules), reportOf(400, 4))
	for name, c := range map[string]struct {
		after       time.Duration
		bytes, keys int64
		want        int64 // 0: no forecast
	}{
		"bytes run out first": {time.Minute, 500, 4, 300},
		"keys run out first":  {time.Minute, 500, 7, 60},
		"steady":              {time.Minute, 400, 4, 0},
		"shrinking":           {time.Minute, 300, 3, 0},
		"already full":        {time.Minute, 1000, 5, 0},
		"too soon to say":     {time.Second, 500, 4, 0},
	} {
		groups := []api.Group{{Name: "g", Amount: api.Amount{Bytes: c.bytes, Keys: c.keys}, MaxBytes: new(int64(1000)), MaxKeys: new(int64(10))}}
		g.annotate(start.Add(c.after), groups)
		var got int64
		if groups[0].SecondsUntilFull != nil {
			got = *groups[0].SecondsUntilFull
		}
		if got != c.want || groups[0].GrowthBytes != c.bytes-400 {
			t.Errorf("%s: grew by %d, full in %d s; want %d and %d", name, groups[0].GrowthBytes, got, c.bytes-400, c.want)
		}
	}
}

func TestGrowthForgets(t *testing.T) {
	var g growth
	start, rules := time.Now(), compile(t, sampleRules)
	for minute := range int64(13) {
		g.observe(start.Add(time.Duration(minute)*time.Minute), rules, reportOf(100*minute, 1))
	}
	now := start.Add(12 * time.Minute)
	groups := []api.Group{{Name: "g", Amount: api.Amount{Bytes: 1200}}}
	if seconds := g.annotate(now, groups); seconds != 7*60 || groups[0].GrowthBytes != 700 {
		t.Errorf("grew by %d in %d s, want 700 since the sample at minute 5", groups[0].GrowthBytes, seconds)
	}
	g.observe(now, compile(t, `quotas: [{name: g, prefixes: [/g]}]`), reportOf(1200, 1))
	if g.annotate(now, groups); groups[0].GrowthBytes != 0 {
		t.Errorf("a change of rules reads as growth of %d", groups[0].GrowthBytes)
	}
}
