package judge

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Waste is what a request sends through raft and does not store: the put of a compare
// that fails, the key of a delete, any padding. etcd logs it on every member and keeps it
// in memory, but the watch never shows it. So it is spent from the write rate when the
// reply comes, and a group that wastes its rate has its next puts refused.
//
// That alone stops nothing that the rate never refuses, such as a delete, or a shrinking
// update that loses its compare. So waste also has a bucket of its own, of the same rate,
// and a large request waits until it can pay its whole size from that. It gets back what
// it then stores. A group that wastes little thus never waits, even at its write rate.
//
// Only a group in which the request can put or delete pays. So nobody pays for a Txn
// that goes through raft only because it nests another, or has a write in a branch
// that cannot run.

const (
	// largeProposal is more than a Txn of 128 ordinary deletes.
	largeProposal = 16 << 10
	// However low the rate, one large request passes in each longestGap: there is always a way down.
	longestGap = 5 * time.Second
)

// waste is what a group remembers of that.
type waste struct {
	bucket   bucket
	passedAt time.Time // of the last large request
}

func (w *waste) blank(r keyspace.Rate, now time.Time) bool {
	return w.bucket.full(r, now) && now.Sub(w.passedAt) >= longestGap
}

// Large reports whether c must be put before Propose.
func (c *Call) Large() bool { return c.op.Size > largeProposal && c.writes }

// Propose makes c pay in advance. It needs Nothing more, or Authorization first, or
// another Turn after a wait.
func (j *Judge) Propose(c *Call) (_ Need, wait time.Duration) {
	for v, a := range j.rated(c) {
		if !a.hard() {
			continue
		}
		if !c.Authorized { // or anyone could use up a group's bucket
			return Authorization, 0
		}
		rate := a.limits.Rate
		if missing := price(rate, c.op.Size) - a.waste.bucket.level(rate, j.now); missing > 0 {
			if gap := min(refill(rate, missing), a.waste.passedAt.Add(longestGap).Sub(j.now)); gap > 0 {
				wait, v.Waited = max(wait, gap), true
			}
		}
	}
	if wait > 0 {
		return Turn, wait
	}
	for v, a := range j.rated(c) {
		v.paid, a.waste.passedAt = c.op.Size, j.now
		a.waste.bucket.spend(a.limits.Rate, v.paid, j.now)
	}
	return Nothing, 0
}

// Wasted is told how many bytes c has wasted, which may be none.
func (j *Judge) Wasted(c *Call, bytes int64) {
	for v, a := range j.rated(c) {
		a.bucket.spend(a.limits.Rate, bytes, j.now)
		a.waste.bucket.spend(a.limits.Rate, bytes-v.paid, j.now)
		v.paid = 0
	}
}

// rated yields the groups that c may write in, if they have a write rate.
func (j *Judge) rated(c *Call) func(yield func(*Visit, *account) bool) {
	return func(yield func(*Visit, *account) bool) {
		for i := range c.Visits {
			if v := &c.Visits[i]; v.writes {
				if a := j.account([]byte(v.Group)); a.limits.Rate.Per != 0 && !yield(v, a) {
					return
				}
			}
		}
	}
}
