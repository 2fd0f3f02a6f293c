package admin

import (
	"cmp"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

var (
	databaseBytes    = define(gauge, "etcd_database_bytes", "Size of the database file of the etcd member that is nearest to its quota.")
	databaseQuota    = define(gauge, "etcd_database_quota_bytes", "The database size at which that member stops taking writes.")
	databaseInUse    = define(gauge, "etcd_database_in_use_bytes", "The part of that file that is not free pages.")
	databaseContents = define(gauge, "etcd_database_contents_bytes", "The bytes in use, by what they hold.", "part")
	overcommit       = define(gauge, "overcommit_ratio", "Sum of the byte limits over etcd's database quota.")
	etcdAlarm        = define(gauge, "etcd_alarm", "1 while any member has the alarm raised.", "alarm")
	compactRevision  = define(gauge, "etcd_compact_revision", "The revision to which etcd was last compacted, or 0.")
	memberAnswers    = define(gauge, "etcd_member_answers", "0 while the member's figures are old.", "member")

	brakeHard     = define(gauge, "brake_hard", "1 while the brake is in hard mode.")
	brakeTight    = define(gauge, "brake_tight", "1 while etcd is tight.")
	brakeRoom     = define(gauge, "brake_room_bytes", "The room that is left. While etcd is tight, a group that weighs more is heavy.")
	brakeBlind    = define(gauge, "brake_blind", "1 while the size or the quota of etcd's file cannot be read.")
	brakeHolds    = define(gauge, "brake_holds", "1 for each group or crowd whose writes the brake holds back, or would in hard mode.", "who", "reason", "remedy")
	groupMin      = define(gauge, "group_min_bytes", "The room that was asked for the group.", "group")
	groupPromised = define(gauge, "group_promised_bytes", "How much of that the brake keeps.", "group")
	unkept        = define(gauge, "unkept_promises", "Groups whose min_bytes the brake does not keep.")
	pacedGrants   = define(counter, "paced_lease_grants_total", "Lease grants that the brake has paced, or would have in hard mode.")
)

func (s scrape) database(db *api.Database, limits api.LimitSum) {
	if db == nil {
		return
	}
	s.add(databaseBytes, float64(db.Bytes))
	s.add(databaseInUse, float64(*db.InUseBytes))
	if db.QuotaBytes != nil {
		s.add(databaseQuota, float64(*db.QuotaBytes))
		s.add(overcommit, float64(limits.Bytes)/float64(*db.QuotaBytes))
	}
	s.add(databaseContents, float64(db.Contents.LiveBytes), "live")
	s.add(databaseContents, float64(db.Contents.HistoryBytes), "history")
	s.add(databaseContents, float64(db.Contents.OverheadBytes), "overhead")
	s.add(databaseContents, float64(db.Contents.UnexplainedBytes), "unexplained")
	s.add(compactRevision, float64(db.CompactRevision))
	for _, alarm := range []string{"NOSPACE", "CORRUPT"} {
		s.add(etcdAlarm, oneIf(slices.Contains(db.Alarms, alarm)), alarm)
	}
	// etcd lets two members have one name, and a scrape must not repeat a series.
	silent := map[string]bool{}
	for _, m := range db.Members {
		silent[m.Name] = silent[m.Name] || m.Old
	}
	for name, old := range silent {
		s.add(memberAnswers, oneIf(!old), name)
	}
}

func (s scrape) brake(b *api.Brake) {
	s.add(brakeHard, oneIf(b.Mode == keyspace.Hard.String()))
	s.add(brakeTight, oneIf(b.Tight))
	s.add(brakeBlind, oneIf(b.Problem != ""))
	if b.Problem == "" {
		s.add(brakeRoom, float64(b.RoomBytes))
	}
}

func (s scrape) heldBack(usage api.Usage, maxGroups int) {
	for _, h := range usage.Brake.HeldBack {
		s.add(brakeHolds, 1, h.Who, h.Reason, h.Remedy)
	}
	s.add(unkept, float64(len(usage.Brake.Unkept)))
	for _, g := range most(slices.Concat(usage.Groups, usage.EmptyGroups), maxGroups, func(g *api.Group) int64 { return g.MinBytes }) {
		s.add(groupMin, float64(g.MinBytes), keyspace.Shorten(g.Name))
		s.add(groupPromised, float64(*cmp.Or(g.PromisedBytes, new(int64))), keyspace.Shorten(g.Name))
	}
}
