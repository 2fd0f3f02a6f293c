package plan

import (
	"fmt"
	"time"
)

// Action is what a step does. Its text is a label in metrics.
type Action string

// The actions.
const (
	Wait Action = "wait"
	// Settle waits until the last compaction, whoever made it, shows in the sizes.
	Settle     Action = "settle"
	Compact    Action = "compact"
	Defragment Action = "defragment"
	// HandOver makes a follower the leader, before a long defragmentation of the present one.
	HandOver Action = "hand_over"
	Disarm   Action = "disarm"
)

// Reason is why nothing is done. Its text is a label in metrics.
type Reason string

// The reasons. A step's Detail explains each.
const (
	HasRoom Reason = "has_room"

	// These two pass by themselves, and soon.
	AwaitingTurn Reason = "awaiting_turn"
	MemberBusy   Reason = "member_busy"

	KeepingHistory Reason = "keeping_history"
	LiveData       Reason = "live_data"
	LearnerFull    Reason = "learner_full"
	Unhealthy      Reason = "member_unhealthy"
	UnsafeVersion  Reason = "unsafe_version"
	Resting        Reason = "resting"
	Unreachable    Reason = "unreachable"
	Corrupt        Reason = "corrupt"
	NoQuota        Reason = "no_quota"
	NotRoot        Reason = "not_root"
	LendsRoot      Reason = "lends_root"
)

// Step is the next thing to do.
type Step struct {
	Action   Action
	Revision int64     // to compact to
	Member   Member    // to act on, or that Reason is about
	Heir     Member    // to hand over to
	By       time.Time // a defragmentation must not begin after this, unless it is zero
	live     int64     // Goal.Live, if the file holds nothing else

	Reason Reason
	Detail string // the reason and its remedy, as a printable sentence with no full stop
	// Blocked says that etcd needs, or will need, something that cannot be done.
	Blocked bool
}

// Passing reports whether the step is a short wait.
func (s Step) Passing() bool { return s.Reason == AwaitingTurn || s.Reason == MemberBusy }

// Because returns a step that waits.
func Because(reason Reason, about Member, format string, args ...any) Step {
	s := Step{Action: Wait, Member: about, Reason: reason, Detail: fmt.Sprintf(format, args...)}
	s.Blocked = reason != HasRoom && !s.Passing()
	return s
}
