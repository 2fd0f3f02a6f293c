package activity

import (
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func holding(bytes, keys int64) func() map[string]accounting.Usage {
	return func() map[string]accounting.Usage {
		return map[string]accounting.Usage{"g": {Bytes: bytes, Keys: keys}}
	}
}

func ruleFor(t *testing.T, prefix string) *keyspace.Rules {
	rules, err := keyspace.Compile([]keyspace.Rule{{Name: "g", Prefixes: []string{prefix}}})
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestForecast(t *testing.T) {
	var g Growth
	start := time.Now()
	g.Observe(start, ruleFor(t, "/g"), holding(400, 4))
	for name, c := range map[string]struct {
		after       time.Duration
		bytes, keys int64
		want        time.Duration // 0: no forecast
	}{
		"bytes run out first": {time.Minute, 500, 4, 5 * time.Minute},
		"keys run out first":  {time.Minute, 500, 7, time.Minute},
		"steady":              {time.Minute, 400, 4, 0},
		"shrinking":           {time.Minute, 300, 3, 0},
		"already full":        {time.Minute, 1000, 5, 0},
		"too soon to say":     {time.Second, 500, 4, 0},
	} {
		got, ok := g.Base().UntilFull(start.Add(c.after), "g", accounting.Usage{Bytes: c.bytes, Keys: c.keys}, &keyspace.Limits{MaxBytes: 1000, MaxKeys: 10})
		if ok != (c.want > 0) || ok && got != c.want {
			t.Errorf("%s: full in %v (%v), want %v", name, got, ok, c.want)
		}
	}
}

func TestGrowthForgets(t *testing.T) {
	var g Growth
	start, rules := time.Now(), ruleFor(t, "/g")
	for minute := range int64(13) {
		g.Observe(start.Add(time.Duration(minute)*time.Minute), rules, holding(100*minute, 1))
	}
	if base := g.Base(); base.At.Sub(start) != 5*time.Minute || base.Groups["g"].Bytes != 500 {
		t.Errorf("the base is %+v, want the sample at minute 5", base)
	}
	g.Observe(start.Add(12*time.Minute), ruleFor(t, "/other"), holding(1200, 1))
	if before := g.Base().Groups["g"].Bytes; before != 1200 {
		t.Errorf("a change of rules reads as growth from %d", before)
	}
}
