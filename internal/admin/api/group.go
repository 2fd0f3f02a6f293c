package api

import (
	"cmp"
	"math"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Limit gives a limit its public shape, in which no limit is nil.
func Limit(n int64) *int64 {
	if n == keyspace.NoLimit {
		return nil
	}
	return &n
}

// NewRate gives a rate its public shape, in which no limit is nil.
func NewRate(r keyspace.Rate) *Rate {
	if r.Per == 0 {
		return nil
	}
	return &Rate{Bytes: r.Bytes, PerSeconds: r.Per.Seconds()}
}

// Rule returns the name of the rule that made the group.
func (g Group) Rule() string {
	rule, _, _ := strings.Cut(g.Name, "/")
	return rule
}

// Fullness is 1 at the nearer limit, and negative for a group with no limit.
func (g Group) Fullness() float64 {
	return max(Fraction(g.Bytes, g.MaxBytes), Fraction(g.Keys, g.MaxKeys))
}

// Fraction returns used/limit, or -1 with no limit. A limit of 0 is full from the start.
func Fraction(used int64, limit *int64) float64 {
	switch {
	case limit == nil:
		return -1
	case *limit > 0:
		return float64(used) / float64(*limit)
	case used > 0:
		return math.Inf(1)
	}
	return 1
}

// FullestFirst orders groups by fullness, then size, then name.
func FullestFirst(a, b Group) int {
	return cmp.Or(cmp.Compare(b.Fullness(), a.Fullness()), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name))
}
