package admin

import (
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// NewUsage gives a report its public shape.
func NewUsage(report enforce.Report, policy keyspace.Policy) api.Usage {
	groups := make([]api.Group, 0, len(report.Groups))
	var empty []api.Group
	for _, g := range report.Groups {
		// Only a group that a pattern makes has a slash, and a scan finds it only by a key.
		if g.Absent || g.Keys == 0 && strings.Contains(g.Name, "/") {
			empty = append(empty, NewGroup(g))
		} else {
			groups = append(groups, NewGroup(g))
		}
	}
	return api.Usage{
		Revision:    report.Revision,
		AllWarn:     policy.AllWarn,
		Total:       api.Amount(report.Total),
		Ungrouped:   api.Amount(report.Ungrouped),
		Limits:      sumLimits(policy.Rules, groups),
		Groups:      groups,
		EmptyGroups: empty,
	}
}

// NewGroup gives a group's report its public shape.
func NewGroup(g enforce.GroupReport) api.Group {
	short := keyspace.Shorten(g.Name)
	if short == g.Name {
		short = ""
	}
	return api.Group{
		ShortName:        short,
		Name:             g.Name,
		Mode:             g.Limits.Mode.String(),
		State:            string(g.State),
		Amount:           api.Amount(g.Usage),
		MaxBytes:         api.Limit(g.Limits.MaxBytes),
		MaxKeys:          api.Limit(g.Limits.MaxKeys),
		MaxWriteRate:     api.NewRate(g.Limits.Rate),
		LimitSource:      g.Limits.Source,
		ReserveBytes:     g.Limits.Reserve,
		ReserveUsedBytes: g.ReserveUsed,
		WrittenBytes:     g.WrittenBytes,
		Warned:           g.Warned,
		Rejected:         g.Rejected,
	}
}
