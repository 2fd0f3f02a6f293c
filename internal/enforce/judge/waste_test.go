package judge_test

import (
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestHowLongLargeRequestsTake(t *testing.T) {
	const size, count = 1 << 20, 40
	perSecond := func(bytes int64) keyspace.Rate { return keyspace.Rate{Bytes: bytes, Per: time.Second} }
	for name, c := range map[string]struct {
		mode         keyspace.Mode
		rate         keyspace.Rate
		size, wasted int64
		want         time.Duration
	}{
		"wasted":            {keyspace.Hard, perSecond(4 * size), size, size, (count - 4) * time.Second / 4},
		"stored":            {keyspace.Hard, perSecond(4 * size), size, 0, 0},
		"in warn mode":      {keyspace.Warn, perSecond(4 * size), size, size, 0},
		"with a rate of 0":  {keyspace.Hard, perSecond(0), size, size, (count - 1) * 5 * time.Second},
		"with a tiny rate":  {keyspace.Hard, keyspace.Rate{Bytes: 1, Per: time.Hour}, size, size, (count - 1) * 5 * time.Second},
		"ordinary, at none": {keyspace.Hard, perSecond(0), 16 << 10, 16 << 10, 0},
	} {
		rule := tenantRule
		rule.Rate = &c.rate
		r := newWorld(t).addReplica(seated(t, c.mode, rule))
		began := r.now
		for range count {
			call := judge.NewCall(r.judge.Policy().Rules, &judge.Op{Kind: judge.Delete, Key: []byte("/t/a/k"), Size: c.size}, new(keyspace.Matches))
			call.Authorized = true
			for need := judge.Turn; call.Large() && need != judge.Nothing; {
				var wait time.Duration
				need, wait = r.judge.Propose(&call)
				r.now = r.now.Add(wait)
				r.judge.SetTime(r.now)
			}
			r.judge.Wasted(&call, c.wasted)
			r.judge.Tick() // the group holds no key, and must not be forgotten
		}
		if took := r.now.Sub(began).Round(time.Millisecond); took != c.want {
			t.Errorf("%s: they took %s, want %s", name, took, c.want)
		}
	}
}
