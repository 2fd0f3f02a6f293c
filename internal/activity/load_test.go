package activity

import (
	"fmt"
	"math"
	"testing"
	"time"
)

func TestRatesAreOfThePeriod(t *testing.T) {
	var loads Loads
	now := epoch
	run := func(d time.Duration, group string, perSecond uint64) {
		for range d / sweepEvery {
			loads.Add([]byte(group), Load{Requests: perSecond * 5})
			now = now.Add(sweepEvery)
			loads.Sweep(now, func(string) bool { return true })
		}
	}
	run(sweepEvery, "idle", 0)
	run(24*time.Hour, "idle", 100)
	run(9*time.Minute, "active", 2)
	for _, c := range []struct {
		group  string
		period time.Duration
		want   float64
	}{{"idle", 5 * time.Minute, 0}, {"active", 5 * time.Minute, 2}, {"active", time.Hour, 0.3}, {"idle", time.Hour, 85}, {"idle", 12 * time.Hour, 98.75}} {
		if got := loads.Rates(now, c.period, c.group).Requests; math.Abs(got-c.want) > c.want/100 {
			t.Errorf("%s over %v: %v a second, want %v", c.group, c.period, got, c.want)
		}
	}
	if n := len(loads.groups["idle"].past); n > 40 {
		t.Errorf("a day takes %d stretches", n)
	}
}

func TestOnlyTheBusiestGroupsWithoutKeysAreKept(t *testing.T) {
	var loads Loads
	unknown := func(string) bool { return false }
	loads.Sweep(epoch, unknown)
	for i := range 3 * maxAbsent {
		loads.Add(fmt.Append(nil, i), Load{Requests: 1})
	}
	loads.Add([]byte("busy"), Load{Requests: 50})
	done := loads.Wait(Brake, []string{"waits"})
	if loads.Sweep(epoch.Add(sweepEvery), unknown); len(loads.Names()) != maxAbsent+1 || loads.Of("busy").Requests != 50 {
		t.Errorf("%d are kept, and the busiest has %+v", len(loads.Names()), loads.Of("busy"))
	}
	if loads.Sweep(epoch.Add(2*time.Hour), unknown); len(loads.Names()) != 1 || loads.Of("waits").Queues[Brake].Waiting != 1 {
		t.Errorf("hours later, %d are kept", len(loads.Names()))
	}
	if done(); loads.Queues()[Brake].Waiting != 0 || loads.Queues()[Brake].Waited == 0 {
		t.Errorf("got %+v", loads.Queues())
	}
}

func TestInventedGroupsTakeBoundedMemoryBetweenSweeps(t *testing.T) {
	var loads Loads
	loads.Add([]byte("old"), Load{Requests: 1})
	for i := range 2 * maxAddedBytes / maxLoadName {
		loads.Add(fmt.Appendf(nil, "%0*d", maxLoadName, i), Load{Requests: 1})
	}
	loads.Add([]byte("old"), Load{Requests: 1})
	if n := len(loads.Names()); n*maxLoadName > maxAddedBytes || loads.Of("old").Requests != 2 {
		t.Errorf("%d groups are kept, and an old one has %+v", n, loads.Of("old"))
	}
	loads.Sweep(epoch, func(string) bool { return false })
	if loads.Add([]byte("new"), Load{Requests: 1}); loads.Of("new").Requests != 1 {
		t.Error("a sweep made no room")
	}
}
