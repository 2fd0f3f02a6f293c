package judge

import (
	"math"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// earmarks gives writes of each size their turn at a write rate.
//
// Small writes spend the budget as fast as it refills, so it never reaches what
// a large one needs. A refused write cannot queue either, since its client has
// gone. So if a write of some size is refused again at the time when it was told
// to retry, its price is earmarked. Others must leave that much in the budget,
// until a write of that size has passed. Earmarks are served in the order in
// which they were made. Sizes within about a tenth share one, so there are few.
type earmarks []earmark

type earmark struct {
	size  int     // as sizeOf gives it
	bytes float64 // 0 until the second refusal
	due   time.Time
}

func sizeOf(asked int64) int { return int(8 * math.Log2(float64(asked))) }

// earmarkFor leaves part of the budget free, or one write that is larger than all
// of it would stop every other until it came back.
func earmarkFor(r keyspace.Rate, asked int64) float64 {
	return min(price(r, asked), max(1, 0.75*float64(r.Bytes)))
}

// price returns the level that a write needs, and what it must leave for others.
func (es *earmarks) price(r keyspace.Rate, asked int64, now time.Time) (own, kept float64) {
	*es = slices.DeleteFunc(*es, func(e earmark) bool { return now.Sub(e.due) > max(2*r.Per, time.Minute) })
	for _, e := range *es {
		if e.size == sizeOf(asked) && e.bytes > 0 {
			return earmarkFor(r, asked), kept
		}
		kept += e.bytes
	}
	return price(r, asked), kept
}

func (es *earmarks) served(asked int64) {
	*es = slices.DeleteFunc(*es, func(e earmark) bool { return asked > 0 && e.size == sizeOf(asked) })
}

func (es *earmarks) refused(r keyspace.Rate, asked int64, now time.Time, retryIn time.Duration) {
	i := slices.IndexFunc(*es, func(e earmark) bool { return e.size == sizeOf(asked) })
	switch {
	case i < 0:
		*es = append(*es, earmark{size: sizeOf(asked), due: now.Add(retryIn)})
	case (*es)[i].bytes > 0:
		(*es)[i].bytes, (*es)[i].due = earmarkFor(r, asked), now
	case !now.Before((*es)[i].due):
		*es = append(slices.Delete(*es, i, i+1), earmark{sizeOf(asked), earmarkFor(r, asked), now})
	}
}
