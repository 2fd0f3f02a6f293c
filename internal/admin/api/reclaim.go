package api

// Reclaim is what a proxy with database.reclaim.auto is doing for etcd's file.
type Reclaim struct {
	// State is the action under way, or the reason why there is none.
	State  string `json:"state"`
	Detail string `json:"detail"`
	// Blocked says that etcd needs, or will need, something that cannot be done.
	Blocked     bool  `json:"blocked"`
	KeepSeconds int64 `json:"keep_seconds"`
	// Actions has this replica's last of each action on each member, oldest first.
	Actions []ReclaimAction `json:"actions,omitempty"`
}

// ReclaimAction is one thing that was done, or tried.
type ReclaimAction struct {
	Action     string `json:"action"`
	Detail     string `json:"detail"`
	Failed     bool   `json:"failed,omitempty"`
	SecondsAgo int64  `json:"seconds_ago"`
}
