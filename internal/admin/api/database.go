package api

// Database describes the file of the member that is nearest to its quota.
type Database struct {
	Member string `json:"member,omitempty"` // empty for a snapshot
	File
	// ReclaimableBytes is File.Reclaimable.
	ReclaimableBytes int64 `json:"reclaimable_bytes,omitempty"`
	// Alarms are those raised on any member, such as NOSPACE. Each stops puts.
	Alarms   []string  `json:"alarms,omitempty"`
	Contents *Contents `json:"contents,omitempty"`

	CompactRevision int64 `json:"compact_revision,omitempty"`
	// CompactedSecondsAgo is nil until the proxy has seen a compaction.
	CompactedSecondsAgo *int64   `json:"compacted_seconds_ago,omitempty"`
	Members             []Member `json:"members,omitempty"`
}

// File is the size of one member's file, which holds old revisions too.
type File struct {
	Bytes      int64  `json:"bytes"`
	InUseBytes *int64 `json:"in_use_bytes"` // nil for a snapshot, or a member that has never answered
	QuotaBytes *int64 `json:"quota_bytes"`
	Old        bool   `json:"old,omitempty"` // the member has stopped answering
}

// Member is one member of etcd.
type Member struct {
	Name string `json:"name"`
	File
	Problem string `json:"problem,omitempty"` // why its figures are old
}

// Contents splits the bytes that a file has in use.
type Contents struct {
	LiveBytes    int64 `json:"live_bytes"`
	HistoryBytes int64 `json:"history_bytes"`
	// OverheadBytes estimates what etcd adds to the records of those two.
	OverheadBytes int64 `json:"overhead_bytes"`
	// UnexplainedBytes is the rest: leases, history from before a scan, and pages
	// that compaction has left partly empty.
	UnexplainedBytes int64 `json:"unexplained_bytes"`
}

// History is the size of the old revisions that etcd has not compacted.
type History struct {
	Bytes          int64 `json:"bytes"`
	UngroupedBytes int64 `json:"ungrouped_bytes"`
	// Complete is false while etcd may hold history from before the proxy's last
	// scan, which is in none of these figures.
	Complete bool `json:"complete"`
}

// Brake is the state of what keeps etcd's file from filling.
type Brake struct {
	Mode    string  `json:"mode"` // as in force
	TightAt float64 `json:"tight_at"`
	Tight   bool    `json:"tight"`
	// Fragmented says that etcd is tight by the size of its file, not by what is in use.
	Fragmented bool  `json:"fragmented,omitempty"`
	RoomBytes  int64 `json:"room_bytes"`
	// Fullness has the figures that make etcd tight, and Advice says what ends that.
	Fullness string `json:"fullness,omitempty"`
	Advice   string `json:"advice,omitempty"`
	// HeldBack has those whose writes were held back lately, and still would be.
	HeldBack []HeldBack `json:"held_back,omitempty"`
	// Unkept names the groups whose min_bytes is not kept, and UnkeptCause says why.
	Unkept      []string `json:"unkept,omitempty"`
	UnkeptCause string   `json:"unkept_cause,omitempty"`
	// Problem says why the size or the quota cannot be read, and the remedy.
	Problem string `json:"problem,omitempty"`
}

// HeldBack is the brake's cause for a write. A refusal has the same words.
type HeldBack struct {
	// Who is a group, a crowd of groups, or "(leases)" for lease grants.
	// Package brake's doc explains each Reason. Remedy is Advice in one word.
	Who    string `json:"who"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy"`
	Cause  string `json:"cause"`
	Advice string `json:"advice"`
	Slowed bool   `json:"slowed,omitempty"` // the write waits, and is not refused
}

// Fate says what happens to such writes, if the brake is in hard mode or not.
func (h HeldBack) Fate(hard bool) string {
	fate := map[bool]string{true: "are ", false: "would be "}[hard]
	if h.Slowed {
		return fate + "slowed"
	}
	return fate + "refused"
}

// Reclaimable returns the free pages of a file that is near its quota only because
// of them, and otherwise 0.
func (f File) Reclaimable() int64 {
	const near = 0.8
	if f.QuotaBytes == nil || f.InUseBytes == nil || Fraction(f.Bytes, f.QuotaBytes) < near || Fraction(*f.InUseBytes, f.QuotaBytes) >= near {
		return 0
	}
	return f.Bytes - *f.InUseBytes
}
