package plan

import "time"

// Several proxies, and the command, may reclaim at once. They must never
// defragment two members together, which would cost a cluster of three its quorum.
//
// A lock in etcd cannot ensure that. Under NOSPACE, when it matters most, neither a
// key nor a lease can be made. And a lock ends with its holder, while a
// defragmentation goes on. So the members take turns by the clock instead. Time
// is cut into turns, which go round the voting members in the order of their ids. A
// reclaimer may begin to defragment a member only in the first half of that
// member's turn, and only if it has found every voting member healthy since the
// turn began. A member that is being defragmented is not healthy.
//
// Suppose that two reclaimers choose different members. Then they do so in
// different turns, and the later check begins at least half a turn after the
// earlier call was sent. That call has either ended, or it makes the check fail.
// This holds while the two clocks, plus the way of a call, differ by under half a turn.
//
// Clocks that are further off meet a second guard. Every reclaimer takes the
// members in the same order, so two that see the same etcd choose the same
// member. At worst, that one is then defragmented twice.
const (
	turnLength = 4 * time.Second

	// notice is how long a member is due before it is defragmented. Every proxy
	// that reclaims looks about once a second, and leaves the member meanwhile.
	notice = 2 * time.Second
	// A member that has missed so many turns will not make the next one either.
	missedTurns = 5
)

// inTurn reports whether e was checked within the opening of m's turn, and when that closes.
func inTurn(e Etcd, m Member) (by time.Time, ok bool) {
	var voters, place int64
	for _, other := range e.Members {
		if other.ID == m.ID {
			place = voters
		}
		if !other.Learner {
			voters++
		}
	}
	if voters == 1 {
		return time.Time{}, true
	}
	turn := e.Began.UnixNano() / int64(turnLength)
	by = time.Unix(0, turn*int64(turnLength)).Add(turnLength / 2)
	return by, turn%voters == place && e.Ended.Before(by)
}
