package admin

import (
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

var (
	groupRequests = define(counter, "group_requests_total", "Calls for the group's keys through this replica.", "group")
	groupRead     = define(counter, "group_read_bytes_total", "Bytes in the replies to those calls.", "group")
	groupSeats    = define(gauge, "group_limit_seats", "The group's max_concurrency, if it has one.", "group")
	groupSeated   = define(gauge, "group_seats_in_use", "Seats that the group's calls hold now.", "group")
	groupWaits    = define(counter, "group_seat_waits_total", "Calls that waited for a seat, or would have in hard mode.", "group")
	groupWaited   = define(counter, "group_seat_wait_seconds_total", "The time that they waited.", "group")

	spanningRequests = define(counter, "spanning_reads_total", "Reads that lie in no one group.")
	spanningRead     = define(counter, "spanning_read_bytes_total", "Bytes in the replies to those reads.")
)

func newLoad(l activity.Load, seats int64, waiting int) api.Load {
	return api.Load{Requests: l.Requests, ReadBytes: l.ReadBytes, SeatsInUse: seats, Waiting: waiting, Waits: l.Waits, WaitedSeconds: l.Waited.Seconds()}
}

func seatsOf(l keyspace.Limits) *int64 {
	if l.MaxConcurrency == 0 {
		return nil
	}
	return &l.MaxConcurrency
}

// load exports the busiest groups, which need not be the fullest.
func (s scrape) load(usage api.Usage, maxGroups int) {
	s.add(spanningRequests, float64(usage.SpanningReads.Requests))
	s.add(spanningRead, float64(usage.SpanningReads.ReadBytes))
	const requestBytes = 1000 // about what a request costs beside its reply
	busy := func(g *api.Group) int64 { return int64(g.Load.Requests*requestBytes + g.Load.ReadBytes) }
	for _, g := range most(slices.Concat(usage.Groups, usage.EmptyGroups), maxGroups, busy) {
		name := keyspace.Shorten(g.Name)
		s.add(groupRequests, float64(g.Load.Requests), name)
		s.add(groupRead, float64(g.Load.ReadBytes), name)
		if g.MaxConcurrency != nil {
			s.add(groupSeats, float64(*g.MaxConcurrency), name)
			s.add(groupSeated, float64(g.Load.SeatsInUse), name)
			s.add(groupWaits, float64(g.Load.Waits), name)
			s.add(groupWaited, g.Load.WaitedSeconds, name)
		}
	}
}
