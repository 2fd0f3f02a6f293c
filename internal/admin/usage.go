package admin

import (
	"slices"
	"strings"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	// recentRefusal is how long a refusal makes its group stand out.
	recentRefusal = 15 * time.Minute
	// leastListed is how long a group that holds nothing any more stays in a list.
	leastListed = time.Hour
)

// dropIdle leaves out the groups that hold nothing and did nothing in the period,
// but for the one that was asked for.
func dropIdle(report *enforce.Report, period time.Duration, asked string) {
	start := time.Now().Add(-max(period, leastListed))
	idle := func(g enforce.GroupReport) bool {
		return g.Absent && g.Name != asked && g.Limits.MinBytes == 0 && g.Changed.Before(start) && g.LastRefusal.At.Before(start) &&
			g.Load.Active.Before(start) && g.Load.Watchers == 0
	}
	report.Groups, report.PseudoGroups = slices.DeleteFunc(report.Groups, idle), slices.DeleteFunc(report.PseudoGroups, idle)
}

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
	limited := slices.Clip(groups)
	for _, name := range policy.Named() {
		if _, listed := slices.BinarySearchFunc(groups, name, func(g api.Group, name string) int { return strings.Compare(g.Name, name) }); !listed {
			limited = append(limited, api.Group{Name: name, MaxBytes: api.Limit(policy.Limits(name).MaxBytes)})
		}
	}
	return api.Usage{
		Revision:    report.Revision,
		AllWarn:     policy.AllWarn,
		WatchOnly:   policy.WatchOnly,
		Total:       api.Amount(report.Total),
		Ungrouped:   api.Amount(report.Ungrouped),
		Limits:      sumLimits(policy.Rules, limited, report.Total.Bytes-report.Ungrouped.Bytes),
		Groups:      groups,
		EmptyGroups: empty,
	}
}

// newProxyUsage adds to NewUsage what only a running proxy knows.
func newProxyUsage(report enforce.Report, policy keyspace.Policy) api.Usage {
	usage, held := NewUsage(report, policy), report.Contents
	usage.History = &api.History{Bytes: held.HistoryBytes, UngroupedBytes: held.UngroupedHistoryBytes, Complete: held.HistoryComplete}
	usage.Database, usage.Brake = NewDatabase(report.Brake.Database, held), newBrake(report.Brake, policy.Brake())
	addHeldBack(usage.Brake, report)
	usage.SpanningReads = newLoad(report.SpanningReads, enforce.Seating{})
	for _, g := range report.PseudoGroups {
		g.Limits.Mode = policy.Brake().Mode // nothing else limits it
		usage.PseudoGroups = append(usage.PseudoGroups, NewGroup(g))
	}
	return usage
}

// NewGroup gives a group's report its public shape.
func NewGroup(g enforce.GroupReport) api.Group {
	return api.Group{
		ShortName:        shortened(g.Name),
		Name:             g.Name,
		Mode:             g.Limits.Mode.String(),
		State:            string(g.State),
		Amount:           api.Amount(g.Usage),
		MaxBytes:         api.Limit(g.Limits.MaxBytes),
		MinBytes:         g.Limits.MinBytes,
		PromisedBytes:    g.Promised,
		MaxKeys:          api.Limit(g.Limits.MaxKeys),
		MaxWriteRate:     api.NewRate(g.Limits.Rate),
		MaxConcurrency:   seatsOf(g.Limits),
		Load:             newLoad(g.Load, g.Seats),
		AutoConcurrency:  g.Limits.Auto != keyspace.NoAuto,
		MaxWatchers:      api.Limit(g.Limits.MaxWatchers),
		LimitSource:      g.Limits.Source,
		ReserveBytes:     g.Limits.Reserve,
		ReserveUsedBytes: g.ReserveUsed,
		WrittenBytes:     g.WrittenBytes,
		Warned:           g.Warned,
		Rejected:         g.Rejected,
		ByLimit:          byLimit(g.Counters),
		Paced:            g.Paced,
		LastRefusal:      newRefusal(g.LastRefusal),
		Heavy:            g.Heavy,
		HistoryBytes:     new(g.HistoryBytes),
	}
}

// shortened is empty for a name that is short enough as it is.
func shortened(name string) string {
	if short := keyspace.Shorten(name); short != name {
		return short
	}
	return ""
}

func newRefusal(r activity.Refusal) *api.Refusal {
	ago := max(time.Since(r.At), 0)
	if ago > activity.Week {
		return nil
	}
	return &api.Refusal{SecondsAgo: int64(ago.Seconds()), Limit: r.Limit, Group: r.Group, Warned: r.Warned, Recent: ago < recentRefusal}
}

func byLimit(counters activity.Counters) (counts map[string]api.Violations) {
	for limit, violations := range counters.ByLimit {
		if counts == nil {
			counts = map[string]api.Violations{}
		}
		counts[limit] = api.Violations(violations)
	}
	return counts
}
