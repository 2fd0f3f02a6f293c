package enforce

import (
	"fmt"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func (w *world) trend(name string) activity.Trend {
	return w.e.Activity().Trend(time.Now(), time.Hour, name, new(w.e.Policy().Limits(name)), false)
}

func TestTheForecastFollowsTheWatch(t *testing.T) {
	inWorld(t, tenants(t, 100<<10), func(w *world) {
		time.Sleep(5 * time.Minute)
		w.commit(sized("/t/once/a", 40_000))
		for i := range 15 {
			time.Sleep(time.Second)
			w.commit(sized(fmt.Sprint("/t/growing/", i), 2000))
		}
		if growing, once := w.trend("t/growing").UntilFull, w.trend("t/once").UntilFull; growing.Round(time.Second) != 36*time.Second || once != 0 {
			w.Fatalf("full in %v and %v, want 36s and never", growing, once)
		}
	})
}

func TestNewRulesAreNotGrowthButWhatAScanFindsIs(t *testing.T) {
	inWorld(t, underA(t, keyspace.Settings{}), func(w *world) {
		w.commit(sized("/a/1", 100), sized("/b/1", 500), sized("/t/old/1", 700))
		time.Sleep(time.Minute)
		rules := []keyspace.Rule{{Name: "a", Prefixes: []string{"/a/", "/b/"}}, {Name: "t", Prefixes: []string{"/t/{x}/"}}}
		w.e.SetRules(compile(t, rules...), nil, false)
		w.commit(sized("/a/2", 10))
		time.Sleep(time.Second)

		w.lag()
		w.commit(sized("/t/new/1", 300))
		w.rescan()
		time.Sleep(time.Second)
		for name, want := range map[string]int64{"a": 10, "t/old": 0, "t/new": 300} {
			if got := w.trend(name).Growth; got != want {
				w.Errorf("%s grew by %d, want %d", name, got, want)
			}
		}
	})
}
