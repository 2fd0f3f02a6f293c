package kube

import (
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// statusWorld is one ResourceQuota and the replicas that write its status.
type statusWorld struct {
	quota    quota
	replicas []statusHistory
	now      time.Time
	writes   int
}

func newStatusWorld(replicas int) *statusWorld {
	return &statusWorld{
		quota:    quota{hard: figures{1 << 30, 1000}, used: figures{noFigure, noFigure}},
		replicas: make([]statusHistory, replicas),
		now:      time.Unix(0, 0),
	}
}

func (w *statusWorld) run(d time.Duration, usage func(replica int) accounting.Usage) {
	for end := w.now.Add(d); w.now.Before(end); w.now = w.now.Add(statusRound) {
		for i := range w.replicas {
			if used, due := w.replicas[i].next(w.quota, usage(i), w.now); due {
				w.quota.used = used
				w.replicas[i].wrote(used, w.now)
				w.writes++
			}
		}
	}
}

func TestStatusFollowsUsageAtABoundedRate(t *testing.T) {
	w := newStatusWorld(3)
	var usage accounting.Usage
	w.run(10*time.Minute, func(int) accounting.Usage {
		usage = accounting.Usage{Bytes: w.now.Unix() * 50_000, Keys: w.now.Unix()}
		return usage
	})
	if most := int(10*time.Minute/statusPause) + 1; w.writes > most || w.writes < most/2 {
		t.Errorf("three replicas wrote %d times in 10 minutes; want about %d", w.writes, most)
	}
	w.run(20*time.Second, func(int) accounting.Usage { return usage })
	if want := (figures{29 << 20, usage.Keys}); w.quota.used != want {
		t.Errorf("%+v is shown as %+v, want %+v", usage, w.quota.used, want)
	}
}

func TestStatusDoesNotFeedOnItself(t *testing.T) {
	for _, boundary := range []int64{999 << 10, 1023 << 10, 1 << 20, mebibytesFrom, 1023 << 20} {
		for rest := boundary - 200; rest < boundary+200; rest++ {
			w := newStatusWorld(1)
			w.run(3*time.Minute, func(int) accounting.Usage {
				patch, _ := statusPatch("", w.quota.used) // as long as the status is
				return accounting.Usage{Bytes: rest + int64(len(patch)) - 110, Keys: 7}
			})
			if w.writes > 2 {
				t.Fatalf("%d writes with %d other bytes", w.writes, rest)
			}
		}
	}
}

func TestReplicasThatDisagreeDoNotFight(t *testing.T) {
	w := newStatusWorld(2)
	usage := func(replica int) accounting.Usage { return accounting.Usage{Bytes: int64(replica+1) << 20} }
	w.run(disputePause-time.Second, usage)
	if w.writes != 2 {
		t.Errorf("%d writes, want one each", w.writes)
	}

	w.quota.used = figures{noFigure, noFigure}
	w.run(20*time.Second, usage)
	if w.quota.used.bytes == noFigure {
		t.Error("an erased status was not written again")
	}
}
