package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Load is what calls through this replica have asked of etcd. Its counters run
// from the replica's start.
type Load struct {
	// PerSecond covers the LoadSeconds of the answer.
	PerSecond Rates `json:"per_second,omitzero"`
	// CallSeconds is how long a call took on average in the last minute, its waits included.
	CallSeconds float64 `json:"call_seconds,omitempty"`
	// Queues has what the calls wait for, or have waited for, by reason.
	Queues map[string]Queue `json:"queues,omitempty"`

	Requests       uint64  `json:"requests"`
	ReadBytes      uint64  `json:"read_bytes"`
	SentBytes      uint64  `json:"sent_bytes,omitempty"` // through raft, stored or not
	TookSeconds    float64 `json:"took_seconds,omitempty"`
	Watchers       int64   `json:"watchers,omitempty"`
	RefusedWatches uint64  `json:"refused_watches,omitempty"` // in warn mode, those that would have been
	// AutoSeats is how many seats the proxy gives the group now, if it holds it back.
	AutoSeats     int64   `json:"auto_seats,omitempty"`
	SeatsInUse    int64   `json:"seats_in_use,omitempty"`
	Waiting       int     `json:"waiting,omitempty"` // for a seat
	Waits         uint64  `json:"waits,omitempty"`   // in warn mode, the calls that would have waited
	WaitedSeconds float64 `json:"waited_seconds,omitempty"`
}

// Rates is a Load in each second.
type Rates struct {
	Requests  float64 `json:"requests"`
	ReadBytes float64 `json:"read_bytes"`
	SentBytes float64 `json:"sent_bytes"`
}

// Queue is the calls that wait for one reason.
type Queue struct {
	Waiting       int     `json:"waiting"`
	WaitedSeconds float64 `json:"waited_seconds"`
}

// Queued returns how many calls wait now, for any reason.
func (l *Load) Queued() (calls int) {
	for _, q := range l.Queues {
		calls += q.Waiting
	}
	return calls
}

// Why says what calls wait for now, as in "58 for brake, 2 for seat".
func (l *Load) Why() string {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(l.Queues)) {
		if n := l.Queues[reason].Waiting; n > 0 {
			parts = append(parts, fmt.Sprint(n, " for ", reason))
		}
	}
	return strings.Join(parts, ", ")
}
