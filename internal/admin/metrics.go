package admin

import (
	"cmp"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

var allMetrics []metric

func define(kind prometheus.ValueType, name, help string, labels ...string) metric {
	m := metric{prometheus.NewDesc("quotaproxy_"+name, help, labels, nil), kind}
	allMetrics = append(allMetrics, m)
	return m
}

const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

var (
	groupBytes       = define(gauge, "group_bytes", "Size of the group's live keys and values.", "group")
	groupKeys        = define(gauge, "group_keys", "Live keys in the group.", "group")
	groupLimitBytes  = define(gauge, "group_limit_bytes", "The group's max_bytes, if it has one.", "group")
	groupLimitKeys   = define(gauge, "group_limit_keys", "The group's max_keys, if it has one.", "group")
	groupHard        = define(gauge, "group_hard", "1 if the group is in hard mode, 0 in warn mode.", "group")
	groupReserve     = define(gauge, "group_reserve_bytes", "The group's reserve, if it has one.", "group")
	groupReserveUsed = define(gauge, "group_reserve_used_bytes", "The part of the group's reserve that is in use.", "group")
	groupWritten     = define(counter, "group_written_bytes_total", "Bytes written to the group's keys, through any path.", "group")
	violations       = define(counter, "violations_total", "Writes that did not fit a limit, by what was done.", "group", "action")
	limitViolations  = define(counter, "limit_violations_total", "Writes that did not fit, by the limit in the way. The limit database is the brake.", "group", "limit", "action")
	pacedWrites      = define(counter, "paced_writes_total", "Writes that the brake has paced, or would have in hard mode.", "group")
	groupHistory     = define(gauge, "group_history_bytes", "Size of the group's old revisions that etcd has not compacted.", "group")
	groupHeavy       = define(gauge, "group_heavy", "1 while the brake holds the group back, or would in hard mode.", "group")
	groupsByState    = define(gauge, "groups", "Groups by state, with series of their own or not.", "state")
	groupsOmitted    = define(gauge, "groups_omitted", "Groups left out of the per-group series by admin.max_group_series.")
	ungroupedBytes   = define(gauge, "ungrouped_bytes", "Size of the live keys that are in no group.")
	ungroupedKeys    = define(gauge, "ungrouped_keys", "Live keys that are in no group.")
	allWarn          = define(gauge, "all_warn", "1 while 'quota mode warn' is in force.")
	watchOnly        = define(gauge, "watch_only", "1 if listen is off, so that nothing is enforced.")

	ledgerStale     = define(gauge, "ledger_stale", "1 while the ledger is not built or cannot catch up with etcd.")
	ledgerUnchecked = define(gauge, "ledger_unchecked", "1 while the ledger is stale and all growth is let through.")
	ledgerRevision  = define(gauge, "ledger_revision", "The etcd revision of the ledger.")
	ledgerBytes     = define(gauge, "ledger_bytes", "Size of all live keys and values.")
	ledgerKeys      = define(gauge, "ledger_keys", "All live keys.")
	staleWrites     = define(counter, "stale_writes_total", "Writes that when_stale let through unchecked, or turned away.", "action")
	reservations    = define(gauge, "reservations", "Admitted writes that the watch has not yet passed.")
	waitingWrites   = define(gauge, "waiting_writes", "Writes that are waiting for a verdict.")

	limitsBytes = define(gauge, "limits_bytes", "Sum of the byte limits, leaving out rules that lie within another.")
)

// collector reads the enforcer at each scrape, so that writes pay nothing for
// these metrics and a group that is gone leaves no series.
type collector struct {
	enforcer  *enforce.Enforcer
	maxGroups int
	turn      sync.Mutex // a scrape takes memory for every group
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, m := range allMetrics {
		ch <- m.desc
	}
}

type scrape chan<- prometheus.Metric

func (s scrape) add(m metric, value float64, labels ...string) {
	sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, labels...)
	if err != nil {
		sample = prometheus.NewInvalidMetric(m.desc, err)
	}
	s <- sample
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	s := scrape(ch)
	health, policy := c.enforcer.Health(), c.enforcer.Policy()
	s.add(ledgerStale, oneIf(health.Stale))
	s.add(ledgerUnchecked, oneIf(health.Unchecked))
	s.add(ledgerRevision, float64(health.Revision))
	s.add(staleWrites, float64(health.StaleAllowed), "allowed")
	s.add(staleWrites, float64(health.StaleRejected), "rejected")
	s.add(reservations, float64(health.Reservations))
	s.add(waitingWrites, float64(health.Waiting))
	s.queues(newQueues(new(c.enforcer.Loads().Queues()), true), waitingCalls, waitedSeconds)
	s.add(watchOnly, oneIf(policy.WatchOnly))
	s.add(allWarn, oneIf(policy.AllWarn))
	s.brake(newBrake(c.enforcer.Brake(), policy.Brake()))
	s.add(pacedGrants, float64(health.PacedLeases))
	if health.Revision == 0 {
		return // a gap in a graph is truer than a dip to zero
	}

	c.turn.Lock()
	defer c.turn.Unlock()
	report := c.enforcer.Usage()
	dropIdle(&report, 0, "")
	usage := newProxyUsage(report, policy)
	s.totals(usage)
	s.load(usage, c.maxGroups)
	s.database(usage.Database, usage.Limits)
	s.heldBack(usage, c.maxGroups)

	slices.SortFunc(usage.Groups, func(a, b api.Group) int {
		return cmp.Or(cmp.Compare(oneIf(b.Heavy), oneIf(a.Heavy)), api.FullestFirst(a, b))
	})
	kept := min(c.maxGroups, len(usage.Groups))
	s.add(groupsOmitted, float64(len(usage.Groups)-kept))
	for _, g := range usage.Groups[:kept] {
		s.group(g)
	}
	// A group can be held back, or fill etcd, without being full: by its write
	// rate or its history, or because its very first write was too large.
	others := slices.Concat(usage.Groups[kept:], usage.EmptyGroups, usage.PseudoGroups)
	for _, g := range most(others, c.maxGroups, func(g *api.Group) int64 { return int64(g.Warned + g.Rejected + g.Paced) }) {
		s.violations(*g)
	}
	for _, g := range most(others, c.maxGroups, func(g *api.Group) int64 { return g.History() + int64(oneIf(g.Heavy)) }) {
		s.history(*g)
	}
	for _, g := range most(others, c.maxGroups, func(g *api.Group) int64 { return int64(g.WrittenBytes) }) {
		s.add(groupWritten, float64(g.WrittenBytes), keyspace.Shorten(g.Name))
	}
}

// most returns up to n groups whose figure is above zero, the highest first.
func most(groups []api.Group, n int, figure func(*api.Group) int64) (chosen []*api.Group) {
	for i := range groups {
		if figure(&groups[i]) > 0 {
			chosen = append(chosen, &groups[i])
		}
	}
	slices.SortStableFunc(chosen, func(a, b *api.Group) int { return cmp.Compare(figure(b), figure(a)) })
	return chosen[:min(n, len(chosen))]
}

func (s scrape) totals(usage api.Usage) {
	s.add(ledgerBytes, float64(usage.Total.Bytes))
	s.add(ledgerKeys, float64(usage.Total.Keys))
	s.add(ungroupedBytes, float64(usage.Ungrouped.Bytes))
	s.add(ungroupedKeys, float64(usage.Ungrouped.Keys))
	s.add(limitsBytes, float64(usage.Limits.Bytes))
	states := map[string]int{string(enforce.OK): 0, string(enforce.Warning): 0, string(enforce.Exceeded): 0}
	for _, g := range usage.Groups {
		states[g.State]++
	}
	for state, n := range states {
		s.add(groupsByState, float64(n), state)
	}
}

func (s scrape) group(g api.Group) {
	name := keyspace.Shorten(g.Name)
	s.add(groupBytes, float64(g.Bytes), name)
	s.add(groupKeys, float64(g.Keys), name)
	s.add(groupHard, oneIf(g.Mode == keyspace.Hard.String()), name)
	s.add(groupWritten, float64(g.WrittenBytes), name)
	if g.MaxBytes != nil {
		s.add(groupLimitBytes, float64(*g.MaxBytes), name)
	}
	if g.MaxKeys != nil {
		s.add(groupLimitKeys, float64(*g.MaxKeys), name)
	}
	if g.ReserveBytes > 0 {
		s.add(groupReserve, float64(g.ReserveBytes), name)
		s.add(groupReserveUsed, float64(g.ReserveUsedBytes), name)
	}
	s.history(g)
	s.violations(g)
}

func (s scrape) history(g api.Group) {
	name := keyspace.Shorten(g.Name)
	s.add(groupHistory, float64(g.History()), name)
	s.add(groupHeavy, oneIf(g.Heavy), name)
}

func (s scrape) violations(g api.Group) {
	name := keyspace.Shorten(g.Name)
	// Zeros too, or increase() would miss a group's first violation.
	s.add(violations, float64(g.Warned), name, "warned")
	s.add(violations, float64(g.Rejected), name, "rejected")
	for limit, counts := range g.ByLimit {
		s.add(limitViolations, float64(counts.Warned), name, limit, "warned")
		s.add(limitViolations, float64(counts.Rejected), name, limit, "rejected")
	}
	if g.Paced > 0 {
		s.add(pacedWrites, float64(g.Paced), name)
	}
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
