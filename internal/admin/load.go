package admin

import (
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

var (
	groupRequests = define(counter, "group_requests_total", "Calls for the group's keys through this replica.", "group")
	groupRead     = define(counter, "group_read_bytes_total", "Bytes in the replies to those calls, and to the group's watches.", "group")
	groupSent     = define(counter, "group_sent_bytes_total", "Bytes that those calls sent through raft, stored or not.", "group")
	groupSeats    = define(gauge, "group_limit_seats", "The group's max_concurrency, or its automatic seats while it is held back.", "group")
	groupSeated   = define(gauge, "group_seats_in_use", "Seats that the group's calls hold now.", "group")
	groupWaits    = define(counter, "group_seat_waits_total", "Calls that waited for their turn, or would have in hard mode.", "group")
	groupWaited   = define(counter, "group_seat_wait_seconds_total", "The time that they waited.", "group")

	groupTook      = define(counter, "group_call_seconds_total", "The time that the group's calls took, waits included.", "group")
	groupWaiting   = define(gauge, "group_waiting_calls", "The group's calls that wait now, by what for.", "group", "reason")
	groupWaitedFor = define(counter, "group_wait_seconds_total", "The time that the group's calls have waited, by what for.", "group", "reason")
	waitingCalls   = define(gauge, "waiting_calls", "Calls that wait now, by what for.", "reason")
	waitedSeconds  = define(counter, "wait_seconds_total", "The time that calls have waited, by what for.", "reason")

	groupWatchers       = define(gauge, "group_watchers", "Open watches of the group's keys through this replica.", "group")
	groupMaxWatchers    = define(gauge, "group_limit_watchers", "The group's max_watchers, if it has one.", "group")
	groupRefusedWatches = define(counter, "group_refused_watches_total", "Watches that max_watchers turned down, or would have in hard mode.", "group")

	spanningRequests = define(counter, "spanning_reads_total", "Calls for ranges that lie in no one group.")
	spanningRead     = define(counter, "spanning_read_bytes_total", "Bytes in the replies to those calls, and to such watches.")
	spanningWatchers = define(gauge, "spanning_watchers", "Open watches that lie in no one group.")
)

func newLoad(l activity.Load, seats enforce.Seating) api.Load {
	return api.Load{
		Requests: l.Requests, ReadBytes: l.ReadBytes, SentBytes: l.SentBytes, Watchers: l.Watchers, RefusedWatches: l.RefusedWatches,
		AutoSeats: seats.Chosen, SeatsInUse: seats.Taken, Waiting: seats.Waiting, Waits: l.Waits, WaitedSeconds: l.Waited.Seconds(),
		TookSeconds: l.Took.Seconds(), Queues: newQueues(l.Queues, false),
	}
}

// newQueues leaves out those in which no call has waited, unless asked for all.
func newQueues(queues *activity.Queues, all bool) map[string]api.Queue {
	if queues == nil {
		return nil
	}
	byReason := map[string]api.Queue{}
	for obstacle, q := range queues {
		if all || q != (activity.Queue{}) {
			byReason[activity.Obstacle(obstacle).String()] = api.Queue{Waiting: q.Waiting, WaitedSeconds: q.Waited.Seconds()}
		}
	}
	return byReason
}

// addRates fills in what the loads were in the period.
func (h *Handler) addRates(usage *api.Usage, period time.Duration) {
	loads, now := h.enforcer.Loads(), time.Now()
	period = loads.Covers(now, period)
	usage.LoadSeconds = seconds(period)
	fill := func(load *api.Load, group string) {
		if load.Requests+load.ReadBytes == 0 {
			return
		}
		r := loads.Rates(now, period, group)
		load.PerSecond = api.Rates{Requests: r.Requests, ReadBytes: r.ReadBytes, SentBytes: r.SentBytes}
		if r = loads.Rates(now, time.Minute, group); r.Requests > 0 {
			load.CallSeconds = r.CallSeconds / r.Requests
		}
	}
	fill(&usage.SpanningReads, "")
	for _, groups := range [][]api.Group{usage.Groups, usage.EmptyGroups, usage.PseudoGroups} {
		for i := range groups {
			fill(&groups[i].Load, groups[i].Name)
		}
	}
}

func (s scrape) queues(queues map[string]api.Queue, waiting, waited metric, labels ...string) {
	for reason, q := range queues {
		s.add(waiting, float64(q.Waiting), append(labels, reason)...)
		s.add(waited, q.WaitedSeconds, append(labels, reason)...)
	}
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
	s.add(spanningWatchers, float64(usage.SpanningReads.Watchers))
	const requestBytes = 1000 // about what a request costs beside its data
	busy := func(g *api.Group) int64 {
		return int64((g.Load.Requests+uint64(g.Load.Queued()))*requestBytes + g.Load.ReadBytes + g.Load.SentBytes)
	}
	for _, g := range most(slices.Concat(usage.Groups, usage.EmptyGroups, usage.PseudoGroups), maxGroups, busy) {
		name := keyspace.Shorten(g.Name)
		s.add(groupRequests, float64(g.Load.Requests), name)
		s.add(groupRead, float64(g.Load.ReadBytes), name)
		s.add(groupSent, float64(g.Load.SentBytes), name)
		s.add(groupTook, g.Load.TookSeconds, name)
		// Most groups never have the series below.
		s.queues(g.Load.Queues, groupWaiting, groupWaitedFor, name)
		if seats := g.Seats(); seats > 0 {
			s.add(groupSeats, float64(seats), name)
		}
		if g.Seats() > 0 || g.Load.Waits > 0 {
			s.add(groupSeated, float64(g.Load.SeatsInUse), name)
			s.add(groupWaits, float64(g.Load.Waits), name)
			s.add(groupWaited, g.Load.WaitedSeconds, name)
		}
		if g.MaxWatchers != nil || g.Load.Watchers > 0 {
			s.add(groupWatchers, float64(g.Load.Watchers), name)
		}
		if g.MaxWatchers != nil {
			s.add(groupMaxWatchers, float64(*g.MaxWatchers), name)
			s.add(groupRefusedWatches, float64(g.Load.RefusedWatches), name)
		}
	}
}
