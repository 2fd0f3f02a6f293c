package judge

import (
	"fmt"
	"math"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// writeRate limits the bytes that a group writes in each period.
type writeRate struct{}

// weigh leaves out shrinks and vital writes, which the rate never refuses.
func (writeRate) weigh(p *put, class keyspace.Class) int64 {
	if p.written() < p.before().Size || class >= keyspace.Vital {
		return 0
	}
	return p.written()
}

func (w writeRate) check(j *Judge, d *demand, asked, held int64) (Need, error) {
	a, rate := d.account, d.account.limits.Rate
	if rate.Per == 0 || asked == 0 || j.Stale() {
		return Nothing, nil
	}
	level := a.bucket.level(rate, j.now)
	price, kept := a.earmarks.price(rate, asked, j.now)
	needed := min(price+kept, max(float64(rate.Bytes), 1))
	switch {
	case level-float64(held) >= needed:
		return Nothing, nil
	case !j.Reached(d.ticket().read): // the write may be a shrink after all
		return CatchUp, nil
	case level >= needed:
		return d.waitForRoom()
	case !d.ticket().Authorized: // or anyone could earmark a group's budget
		return Authorization, nil
	}
	if frees, ok := j.freesMore(d); !ok {
		return Locate, nil
	} else if frees {
		return Nothing, nil
	}
	a.earmarks.refused(rate, asked, j.now, refill(rate, needed-level))
	return Nothing, w.refuse(a, asked, level, needed, kept)
}

func (w writeRate) breach(j *Judge, d *demand, _ usage, asked int64) *Refusal {
	rate := d.account.limits.Rate
	if rate.Per == 0 || asked == 0 {
		return nil
	}
	if level := d.account.bucket.level(rate, j.now); level < price(rate, asked) {
		return w.refuse(d.account, asked, level, price(rate, asked), 0)
	}
	return nil
}

func (writeRate) refuse(a *account, asked int64, level, needed, kept float64) *Refusal {
	rate, size := a.limits.Rate, keyspace.FormatSize
	return &Refusal{Group: a.name, Setting: "max_write_rate", passing: true, reason: func() string {
		text := fmt.Sprintf("it has used %s of its write rate of %s, and this write needs %s", size(rate.Bytes-int64(level)), rate, size(asked))
		if kept > 0 {
			text += fmt.Sprintf(" (%s is kept for writes that were refused earlier)", size(int64(kept)))
		}
		if rate.Bytes == 0 {
			return text + "; " + askAdministrator
		}
		seconds := math.Ceil(refill(rate, needed-level).Seconds())
		return fmt.Sprintf("%s; retry in %s, or %s", text, time.Duration(seconds)*time.Second, askAdministrator)
	}}
}

// refill returns how long the budget takes to grow by bytes.
func refill(r keyspace.Rate, bytes float64) time.Duration {
	return time.Duration(min(bytes/max(float64(r.Bytes), 1), 1e4) * float64(r.Per))
}

// price returns the level that a write needs. One larger than the whole budget
// needs a full bucket, or it could never pass.
func price(r keyspace.Rate, bytes int64) float64 { return float64(max(min(bytes, r.Bytes), 1)) }

// bucket is a group's budget; the zero bucket is full. Unlike a rate.Limiter it
// is spent after the fact, from the watch, which is how it counts writes through
// any replica, and so it can run into debt.
type bucket struct {
	spent float64 // below full
	at    time.Time
}

// level returns the bytes that may be written now.
func (b *bucket) level(r keyspace.Rate, now time.Time) float64 {
	burst := float64(r.Bytes)
	if b.spent == 0 {
		return burst
	}
	return min(burst, burst-b.spent+burst*float64(now.Sub(b.at))/float64(r.Per))
}

func (b *bucket) full(r keyspace.Rate, now time.Time) bool {
	return r.Per == 0 || r.Bytes == 0 || b.level(r, now) >= float64(r.Bytes)
}

// spend caps the debt at one period, or one write, so that a flood in warn mode
// is not paid off for hours in hard mode. Negative bytes are given back.
func (b *bucket) spend(r keyspace.Rate, bytes int64, now time.Time) {
	if r.Per == 0 {
		*b = bucket{}
		return
	}
	burst := float64(r.Bytes)
	b.spent, b.at = max(min(burst-b.level(r, now)+float64(bytes), max(2*burst, float64(bytes))), 0), now
}
