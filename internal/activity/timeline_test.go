package activity

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

var epoch = time.Unix(1_800_000_000, 0)

// tenant is one group on a clock of its own.
type tenant struct {
	*Recorder
	now  time.Time
	used accounting.Usage
}

func newTenant(start time.Time, bytes int64) *tenant {
	g := &tenant{NewRecorder(nil), start, accounting.Usage{Bytes: bytes, Keys: 1}}
	g.Holds(start, "g", accounting.Holding{Usage: g.used})
	return g
}

func (g *tenant) wait(d time.Duration) { g.now = g.now.Add(d) }

func (g *tenant) add(bytes int64) {
	before := g.used
	g.used = before.Add(accounting.Usage{Bytes: bytes, Keys: min(max(bytes, 0), 1)})
	g.Revised(g.now, "g", before, accounting.Holding{Usage: g.used}, max(bytes, 0))
}

// grow adds bytes after each of n pauses.
func (g *tenant) grow(n int, pause time.Duration, bytes int64) {
	for range n {
		g.wait(pause)
		g.add(bytes)
	}
}

func (g *tenant) trend(period time.Duration, maxBytes, maxKeys int64) Trend {
	return g.Trend(g.now, period, "g", &keyspace.Limits{MaxBytes: maxBytes, MaxKeys: maxKeys}, true)
}

func TestForecast(t *testing.T) {
	const second, minute, none = time.Second, time.Minute, keyspace.NoLimit
	for name, c := range map[string]struct {
		story             func(g *tenant)
		maxBytes, maxKeys int64
		want              time.Duration // 0: no forecast
	}{
		"15 s of growth after 5 idle minutes": {func(g *tenant) { g.wait(5 * minute); g.grow(15, second, 2000) }, 100 << 10, none, 36 * second},
		"the same after an earlier write":     {func(g *tenant) { g.grow(1, minute, 10); g.wait(5 * minute); g.grow(15, second, 2000) }, 100 << 10, none, 36 * second},
		"the same after slow growth":          {func(g *tenant) { g.grow(30, minute, 10); g.grow(15, second, 2000) }, 100 << 10, none, 36 * second},
		"the same amid ups and downs":         {func(g *tenant) { wobble(g, 60, 0); g.grow(15, second, 20_000) }, 1000 << 10, none, 36 * second},
		"one large write amid slow growth":    {func(g *tenant) { g.grow(6, 20*second, 20); g.grow(1, 20*second, 70_000) }, 74_720, none, time.Hour},
		"a batch every 40 s":                  {func(g *tenant) { batches(g, 6); g.wait(20 * second) }, 85_000, none, 10 * minute},
		"batches have stopped":                {func(g *tenant) { batches(g, 6); g.wait(3 * minute) }, 85_000, none, 0},
		"keys run out first":                  {func(g *tenant) { g.grow(20, second, 10) }, 100 << 10, 81, minute},
		"one write every ten minutes":         {func(g *tenant) { g.grow(6, 10*minute, 1000); g.wait(9 * minute) }, 67_000, none, 10 * time.Hour},
		"slow growth amid ups and downs":      {func(g *tenant) { wobble(g, 3600, 10) }, 1_037_000, none, 200_000 * second},

		"idle":                              {func(g *tenant) { g.wait(time.Hour) }, 2000, none, 0},
		"written once":                      {func(g *tenant) { g.grow(1, second, 40_000); g.wait(11 * second) }, 100 << 10, none, 0},
		"loaded in three seconds":           {func(g *tenant) { g.grow(3, second, 10_000) }, 100 << 10, none, 0},
		"has stopped growing":               {func(g *tenant) { g.grow(30, second, 2000); g.wait(15 * second) }, 100 << 10, none, 0},
		"has stopped after an hour":         {func(g *tenant) { g.grow(3600, second, 10); g.wait(3 * minute) }, 100 << 10, none, 0},
		"one write after a pause":           {func(g *tenant) { g.grow(22, second, 2000); g.grow(1, 128*second, 30_000) }, 100 << 10, none, 0},
		"one small write after a pause":     {func(g *tenant) { g.grow(22, second, 2000); g.grow(1, 128*second, 2000) }, 100 << 10, none, 0},
		"one large write after two small":   {func(g *tenant) { g.grow(2, 20*second, 10); g.grow(1, 20*second, 70_000) }, 100 << 10, none, 0},
		"idle for longer than the forecast": {func(g *tenant) { g.grow(6, minute, 1000); g.wait(40 * second) }, 7500, none, 0},
		"shrinking":                         {func(g *tenant) { g.grow(30, second, -10) }, 100 << 10, none, 0},
		"only ups and downs":                {func(g *tenant) { wobble(g, 3600, 0) }, 100 << 10, none, 0},
		"full by keys, though growing":      {func(g *tenant) { g.grow(30, second, 10) }, 100 << 10, 5, 0},
		"no limit":                          {func(g *tenant) { g.grow(30, second, 10) }, none, none, 0},
	} {
		for offset := range time.Duration(60) { // wherever the steps happen to begin
			g := newTenant(epoch.Add(offset*second), 1000)
			c.story(g)
			if got := g.trend(time.Hour, c.maxBytes, c.maxKeys).UntilFull; got < c.want/2 || got > c.want*2 {
				t.Errorf("%s, from second %d: full in %v, want about %v", name, offset, got, c.want)
				break
			}
		}
	}
}

// batches adds 4,000 bytes within 8 of every 40 seconds.
func batches(g *tenant, n int) {
	for range n {
		g.wait(32 * time.Second)
		g.grow(8, time.Second, 500)
	}
}

// wobble goes up and down by 500 bytes for some seconds, and gains drift each time.
func wobble(g *tenant, seconds int, drift int64) {
	for range seconds / 10 {
		g.grow(1, 5*time.Second, 500+5*drift)
		g.grow(1, 5*time.Second, -500)
	}
}

// TestATimelineAgreesWithAFullRecord allows each period to start one step early.
func TestATimelineAgreesWithAFullRecord(t *testing.T) {
	type moment struct {
		at             time.Time
		bytes, written int64
	}
	random := rand.New(rand.NewPCG(1, 2))
	g := newTenant(epoch, 1<<30)
	record := []moment{{epoch, 1 << 30, 0}}
	for g.now.Before(epoch.Add(2 * Week)) {
		change := random.Int64N(2001) - 1000
		g.grow(1, time.Duration(1+random.IntN(1<<random.IntN(8)))*time.Second, change)
		record = append(record, moment{g.now, g.used.Bytes, record[len(record)-1].written + max(change, 0)})
		if n := cap(g.groups["g"].timeline); n > maxPoints {
			t.Fatalf("room for %d points", n)
		}
	}
	since := func(d time.Duration) (written, peak int64) {
		i := len(record) - 1
		for ; !record[i].at.Before(g.now.Add(-d)); i-- {
			peak = max(peak, record[i].bytes)
		}
		return record[len(record)-1].written - record[i].written, max(peak, record[i].bytes)
	}
	for period, step := range map[time.Duration]time.Duration{
		30 * time.Second: 5 * time.Second, 5 * time.Minute: time.Minute, time.Hour: 5 * time.Minute, 12 * time.Hour: 30 * time.Minute, Week: 4 * time.Hour,
	} {
		leastWritten, leastPeak := since(period)
		mostWritten, mostPeak := since(period + step)
		got := g.trend(period, keyspace.NoLimit, keyspace.NoLimit)
		if w := int64(got.Written); w < leastWritten || w > mostWritten {
			t.Errorf("%d written in %v, want %d to %d", w, period, leastWritten, mostWritten)
		}
		if period == Week && (got.Peak < leastPeak || got.Peak > mostPeak) {
			t.Errorf("the peak is %d, want %d to %d", got.Peak, leastPeak, mostPeak)
		}
		if s := got.Sparkline; period > time.Minute && (s[len(s)-1] != g.used.Bytes || s[len(s)-1]-s[0] != got.Growth) {
			t.Errorf("the sparkline %v does not grow by %d to %d", s, got.Growth, g.used.Bytes)
		}
	}
}

func TestAPeakOfOneMomentLastsAWeek(t *testing.T) {
	g := newTenant(epoch, 100)
	g.add(5000)
	g.add(-5000)
	wobble(g, 6*24*3600, 0)
	if peak := g.trend(time.Minute, -1, -1).Peak; peak != 5100 {
		t.Errorf("after six days the peak is %d", peak)
	}
	g.wait(2 * Week)
	if peak := g.trend(time.Minute, -1, -1).Peak; peak != 100 {
		t.Errorf("after two idle weeks the peak is %d", peak)
	}
}

func TestAClockThatIsSetBackKeepsTheOrder(t *testing.T) {
	g := newTenant(epoch, 100)
	for range 3 {
		g.grow(1000, time.Minute, 1)
		g.wait(-time.Hour)
	}
	if timeline := g.groups["g"].timeline; timeline.check() != nil || timeline.last().Bytes != 3100 {
		t.Errorf("timeline = %v", timeline)
	}
}

func TestWatchedLeavesOutGaps(t *testing.T) {
	r, now := NewRecorder(nil), epoch
	for range 2 * maxGaps {
		for range 61 {
			r.Watching(now)
			now = now.Add(time.Second)
		}
		now = now.Add(29 * time.Second)
	}
	if span, missed := r.Watched(now); span != 2*maxGaps*90*time.Second || missed != span/3 {
		t.Errorf("missed %v of %v, want a third", missed, span)
	}
}
