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
	groupsByState    = define(gauge, "groups", "Groups by state, with series of their own or not.", "state")
	groupsOmitted    = define(gauge, "groups_omitted", "Groups left out of the per-group series by admin.max_group_series.")
	ungroupedBytes   = define(gauge, "ungrouped_bytes", "Size of the live keys that are in no group.")
	ungroupedKeys    = define(gauge, "ungrouped_keys", "Live keys that are in no group.")
	allWarn          = define(gauge, "all_warn", "1 while 'quota mode warn' is in force.")

	ledgerStale    = define(gauge, "ledger_stale", "1 while the ledger is not built or cannot catch up with etcd.")
	ledgerRevision = define(gauge, "ledger_revision", "The etcd revision of the ledger.")
	ledgerBytes    = define(gauge, "ledger_bytes", "Size of all live keys and values.")
	ledgerKeys     = define(gauge, "ledger_keys", "All live keys.")
	staleWrites    = define(counter, "stale_writes_total", "Writes that when_stale decided.", "action")
	reservations   = define(gauge, "reservations", "Admitted writes that the watch has not yet passed.")
	waitingWrites  = define(gauge, "waiting_writes", "Writes that are waiting for a verdict.")

	limitsBytes   = define(gauge, "limits_bytes", "Sum of the byte limits, leaving out rules that lie within another.")
	overcommit    = define(gauge, "overcommit_ratio", "Sum of the byte limits over etcd's database quota.")
	databaseBytes = define(gauge, "etcd_database_bytes", "Size of the database file of the etcd member in use.")
	databaseQuota = define(gauge, "etcd_database_quota_bytes", "The database size at which that member stops taking writes.")
)

// collector reads the enforcer at each scrape, so that writes pay nothing for
// these metrics and a group that is gone leaves no series.
type collector struct {
	enforcer  *enforce.Enforcer
	database  *database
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
	s.add(ledgerRevision, float64(health.Revision))
	s.add(staleWrites, float64(health.StaleAllowed), "allowed")
	s.add(staleWrites, float64(health.StaleRejected), "rejected")
	s.add(reservations, float64(health.Reservations))
	s.add(waitingWrites, float64(health.Waiting))
	s.add(allWarn, oneIf(policy.AllWarn))
	if health.Revision == 0 {
		return // a gap in a graph is truer than a dip to zero
	}

	c.turn.Lock()
	defer c.turn.Unlock()
	report := c.enforcer.Usage()
	usage := NewUsage(report, policy)
	s.totals(usage, c.database.last.Load())

	slices.SortFunc(usage.Groups, api.FullestFirst)
	kept := usage.Groups[:min(c.maxGroups, len(usage.Groups))]
	s.add(groupsOmitted, float64(len(usage.Groups)-len(kept)))
	shown := make(map[string]bool, len(kept))
	for _, g := range kept {
		s.group(g)
		shown[g.Name] = true
	}
	s.otherViolations(report.Groups, shown, c.maxGroups)
}

func (s scrape) totals(usage api.Usage, db *api.Database) {
	s.add(ledgerBytes, float64(usage.Total.Bytes))
	s.add(ledgerKeys, float64(usage.Total.Keys))
	s.add(ungroupedBytes, float64(usage.Ungrouped.Bytes))
	s.add(ungroupedKeys, float64(usage.Ungrouped.Keys))
	s.add(limitsBytes, float64(usage.Limits.Bytes))
	if db != nil {
		s.add(databaseBytes, float64(db.Bytes))
		if db.QuotaBytes != nil {
			s.add(databaseQuota, float64(*db.QuotaBytes))
			s.add(overcommit, float64(usage.Limits.Bytes)/float64(*db.QuotaBytes))
		}
	}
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
	// Zeros too, or increase() would miss a group's first violation.
	s.violations(name, g.Warned, g.Rejected)
}

func (s scrape) violations(group string, warned, rejected uint64) {
	s.add(violations, float64(warned), group, "warned")
	s.add(violations, float64(rejected), group, "rejected")
}

// otherViolations covers groups that are refused without being full: by their
// write rate, or because their very first write was too large.
func (s scrape) otherViolations(groups []enforce.GroupReport, shown map[string]bool, limit int) {
	var others []*enforce.GroupReport
	for i := range groups {
		if g := &groups[i]; g.Warned+g.Rejected > 0 && !shown[g.Name] {
			others = append(others, g)
		}
	}
	slices.SortStableFunc(others, func(a, b *enforce.GroupReport) int {
		return cmp.Compare(b.Warned+b.Rejected, a.Warned+a.Rejected)
	})
	for _, g := range others[:min(limit, len(others))] {
		s.violations(keyspace.Shorten(g.Name), g.Warned, g.Rejected)
	}
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
