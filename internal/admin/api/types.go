// Package api holds the JSON shapes of the admin listener, which the commands
// print too, and a client for it.
//
// Keys and prefixes are bytes and JSON strings are not, so every one is
// percent-encoded as by keyspace.Escape. A group's fullness is the larger of
// its bytes and its keys as a fraction of their limits.
package api

// Usage is the answer of /api/v1/usage, and what usage and scan print.
type Usage struct {
	Revision  int64    `json:"revision"`
	Stale     bool     `json:"stale"`    // etcd may be ahead of Revision
	AllWarn   bool     `json:"all_warn"` // "quota mode warn" is in force
	Total     Amount   `json:"total"`    // of all live keys
	Ungrouped Amount   `json:"ungrouped"`
	Limits    LimitSum `json:"limits"`
	// Database is nil when etcd does not tell.
	Database *Database `json:"database"`
	// WatchOnly says that the proxy has no client port, so every mode is warn.
	WatchOnly       bool   `json:"watch_only,omitempty"`
	StaleCause      string `json:"stale_cause,omitempty"`
	EtcdUnreachable bool   `json:"etcd_unreachable,omitempty"`
	// Problems are sentences about the proxy's own files and rules, for an operator to act on.
	Problems []string `json:"problems,omitempty"`
	// IdleOverrides are stored, but match no rule.
	IdleOverrides []string `json:"idle_overrides,omitempty"`
	// History and Brake are nil unless a proxy answers.
	History *History `json:"history,omitempty"`
	Brake   *Brake   `json:"brake,omitempty"`
	// Reclaim is nil unless the proxy reclaims by itself.
	Reclaim *Reclaim `json:"reclaim,omitempty"`
	// SpanningReads is the calls and watches for ranges that lie in no one group.
	SpanningReads Load `json:"spanning_reads,omitzero"`
	// LoadSeconds is the period that rates cover, which begins no sooner than this run.
	LoadSeconds int64 `json:"load_seconds,omitempty"`
	// WatchedSeconds is how far back the proxy's memory goes, and UnwatchedSeconds
	// how much of that time the proxy was down or could not follow etcd.
	WatchedSeconds   int64 `json:"watched_seconds,omitempty"`
	UnwatchedSeconds int64 `json:"unwatched_seconds,omitempty"`
	// YoungerRules has the seconds since a rule was added or came to select other
	// keys, for those where that was within WatchedSeconds.
	YoungerRules map[string]int64 `json:"younger_rules,omitempty"`
	// GrowthSeconds is the period that each group's GrowthBytes, PeriodWrittenBytes
	// and Sparkline cover.
	GrowthSeconds int64 `json:"growth_seconds,omitempty"`
	// Groups are in the order of their names. One that a pattern makes is among them
	// only while it holds a key.
	Groups []Group `json:"groups"`
	// EmptyGroups hold no key, so a scan would not find them, but they have history,
	// or a min_bytes, or were used lately, or they have a stored override and were asked for by name.
	EmptyGroups []Group `json:"empty_groups,omitempty"`
	// PseudoGroups are how the brake weighs the keys that are in no group.
	PseudoGroups []Group `json:"pseudo_groups,omitempty"`
}

// Amount is the size and number of some live keys.
type Amount struct {
	Bytes int64 `json:"bytes"`
	Keys  int64 `json:"keys"`
}

// LimitSum says how many live bytes the limits of today's groups allow, with those
// that are named in full or chosen by a label and still empty.
//
// Adding every limit would count a tenant once for itself and again for the
// rule around all tenants, so a rule that lies within another is left out.
// So is a rule by resource type beside one by namespace over the same keys.
// Other rules that overlap only in part are both counted, which errs upward.
type LimitSum struct {
	Bytes int64 `json:"bytes"`
	// UnlimitedGroups have no byte limit of their own and none around them.
	UnlimitedGroups int       `json:"unlimited_groups"`
	Rules           []RuleSum `json:"rules"`
}

// RuleSum adds up the byte limits of one rule's groups.
type RuleSum struct {
	Name            string `json:"name"`
	Groups          int    `json:"groups"`
	Bytes           int64  `json:"bytes"`
	UnlimitedGroups int    `json:"unlimited_groups"`
	Within          string `json:"within,omitempty"` // the rule that is counted instead
	// Encloses names the rules whose keys are all this rule's too.
	Encloses []string `json:"encloses,omitempty"`
}

// Group is one group's usage and limits. A nil limit is no limit.
type Group struct {
	Name string `json:"name"`
	// ShortName is how labels, logs and tables show a Name that is too long for them.
	ShortName string `json:"short_name,omitempty"`
	Mode      string `json:"mode"`
	State     string `json:"state"` // ok, warning from warn_at, or exceeded at or over a limit
	Amount
	MaxBytes *int64 `json:"max_bytes"`
	MaxKeys  *int64 `json:"max_keys"`
	// MinBytes is the room that was asked for, and PromisedBytes how much of it a proxy keeps.
	MinBytes       int64  `json:"min_bytes,omitempty"`
	PromisedBytes  *int64 `json:"promised_bytes,omitempty"`
	MaxWriteRate   *Rate  `json:"max_write_rate,omitempty"`
	MaxConcurrency *int64 `json:"max_concurrency,omitempty"`
	MaxWatchers    *int64 `json:"max_watchers,omitempty"`
	// LimitSource is the highest layer that applied: "rule", "override", "resourcequota"
	// or "stored override".
	LimitSource string `json:"limit_source"`

	// Under a plain rule, ReserveBytes is the reserve for locks, which Kubernetes objects may pass.
	ReserveBytes     int64 `json:"reserve_bytes"`
	ReserveUsedBytes int64 `json:"reserve_used_bytes"`

	// The counters run across restarts, unless data_dir is off.
	WrittenBytes uint64 `json:"written_bytes"` // put through any path
	Warned       uint64 `json:"warned"`        // writes that hard mode would have refused
	Rejected     uint64 `json:"rejected"`
	// ByLimit splits those two by the setting that the write did not fit.
	ByLimit map[string]Violations `json:"by_limit,omitempty"`
	Paced   uint64                `json:"paced,omitempty"`
	// Heavy says that the brake holds the group back now, or would in hard mode.
	Heavy bool `json:"heavy,omitempty"`

	Load Load `json:"load,omitzero"`
	// AutoConcurrency says that the proxy chooses the group's seats.
	AutoConcurrency bool `json:"auto_concurrency,omitempty"`

	LastRefusal *Refusal `json:"last_refusal,omitempty"`

	// PeakBytes is the most that the group has held in the last week.
	PeakBytes          int64  `json:"peak_bytes,omitempty"`
	GrowthBytes        int64  `json:"growth_bytes,omitempty"`
	PeriodWrittenBytes uint64 `json:"period_written_bytes,omitempty"`
	// Sparkline is the group's size at even steps through the period, the last of
	// which is now. It is given on request, and only if the size has changed.
	Sparkline []int64 `json:"sparkline,omitempty"`
	// SecondsUntilFull is nil unless the group is growing steadily toward a limit.
	SecondsUntilFull *int64 `json:"seconds_until_full,omitempty"`
	// HistoryBytes is the size of old revisions, which a scan of a running etcd does not show.
	HistoryBytes *int64 `json:"history_bytes,omitempty"`
	// Resources splits a Kubernetes group that was asked for by name, largest first.
	Resources []Part `json:"resources,omitempty"`
	// Namespaces does the same for a group of a rule with per: label.
	Namespaces []Part `json:"namespaces,omitempty"`
}

// Seats returns how many seats the group has now, or 0 for no limit.
func (g *Group) Seats() int64 {
	if g.MaxConcurrency != nil {
		return *g.MaxConcurrency
	}
	return g.Load.AutoSeats
}

// Violations counts the writes that did not fit one limit.
type Violations struct {
	Warned   uint64 `json:"warned"`
	Rejected uint64 `json:"rejected"`
}

// BrakeLimit is the Limit of the brake's refusals.
const BrakeLimit = "database"

// Refusal is the last write to a group that did not fit.
type Refusal struct {
	SecondsAgo int64  `json:"seconds_ago"`
	Limit      string `json:"limit"`
	// Group is the one whose limit was in the way, which may enclose this one.
	Group  string `json:"group"`
	Warned bool   `json:"warned,omitempty"` // the write went through, in warn mode
	Recent bool   `json:"recent,omitempty"` // it is under 15 minutes old, and still calls for attention
}

// Rate is a budget of written bytes.
type Rate struct {
	Bytes      int64   `json:"bytes"`
	PerSeconds float64 `json:"per_seconds"`
}

// Part is a named share of some larger amount.
type Part struct {
	Name string `json:"name"`
	Amount
}

// Explanation is the answer of /api/v1/explain.
type Explanation struct {
	Key    string  `json:"key"`
	Stored *Stored `json:"stored"` // nil if the key does not exist
	// NamespaceLabels has each label that the rules read, if the key has a namespace.
	// One that the namespace lacks is nil.
	NamespaceLabels map[string]*string `json:"namespace_labels,omitempty"`
	Groups          []Group            `json:"groups"`
	// HeldBack says why the brake would hold back a put of the key now, in hard mode.
	HeldBack *HeldBack `json:"held_back,omitempty"`
}

// Stored is what the ledger knows of a key.
type Stored struct {
	Bytes       int64 `json:"bytes"`
	ModRevision int64 `json:"mod_revision"`
	Terminating bool  `json:"terminating"`
}

// Problem is the body of an error answer under /api/.
type Problem struct {
	Error string `json:"error"`
}
