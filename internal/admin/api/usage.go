package api

import (
	"cmp"
	"math"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// NewUsage gives a report its public shape.
func NewUsage(report enforce.Report, policy keyspace.Policy) Usage {
	groups := make([]Group, 0, len(report.Groups))
	var empty []Group
	for _, g := range report.Groups {
		if g.Absent {
			empty = append(empty, NewGroup(g))
		} else {
			groups = append(groups, NewGroup(g))
		}
	}
	return Usage{
		Revision:    report.Revision,
		AllWarn:     policy.AllWarn,
		Total:       Amount(report.Total),
		Ungrouped:   Amount(report.Ungrouped),
		Limits:      SumLimits(policy.Rules.List(), groups),
		Groups:      groups,
		EmptyGroups: empty,
	}
}

// NewGroup gives a group's report its public shape.
func NewGroup(g enforce.GroupReport) Group {
	return Group{
		Name:             g.Name,
		Mode:             g.Limits.Mode.String(),
		State:            string(g.State),
		Amount:           Amount(g.Usage),
		MaxBytes:         limit(g.Limits.MaxBytes),
		MaxKeys:          limit(g.Limits.MaxKeys),
		MaxWriteRate:     newRate(g.Limits.Rate),
		LimitSource:      g.Limits.Source,
		ReserveBytes:     g.Limits.Reserve,
		ReserveUsedBytes: g.ReserveUsed,
		WrittenBytes:     g.WrittenBytes,
		Warned:           g.Warned,
		Rejected:         g.Rejected,
	}
}

func limit(n int64) *int64 {
	if n == keyspace.NoLimit {
		return nil
	}
	return &n
}

func newRate(r keyspace.Rate) *Rate {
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
