package enforce

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// bucket is a group's max_write_rate budget; the zero bucket is full. Unlike a
// rate.Limiter it is spent after the fact, from the watch, which is how it counts
// writes through any replica, and so it can run into debt.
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
// is not paid off for hours in hard mode.
func (b *bucket) spend(r keyspace.Rate, bytes int64, now time.Time) {
	if r.Per == 0 {
		*b = bucket{}
		return
	}
	burst := float64(r.Bytes)
	b.spent, b.at = min(burst-b.level(r, now)+float64(bytes), max(2*burst, float64(bytes))), now
}

// cost returns the level that a write needs. One larger than the whole budget
// needs a full bucket, or it could never pass.
func cost(r keyspace.Rate, bytes int64) float64 { return float64(max(min(bytes, r.Bytes), 1)) }

// rated reports whether max_write_rate may refuse a put of size over old bytes.
func rated(old, size int64, t tier) bool { return size >= old && t < tierVital }
