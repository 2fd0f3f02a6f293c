package admin

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const defaultPeriod = 5 * time.Minute

func periodIn(query url.Values, fallback time.Duration) (time.Duration, *failure) {
	if !query.Has("since") {
		return fallback, nil
	}
	period, err := api.ParsePeriod(query.Get("since"))
	if err != nil {
		return 0, fail(http.StatusBadRequest, "since: %v", err)
	}
	return period, nil
}

func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

// addTrends fills in what the timelines say of the period.
func (h *Handler) addTrends(usage *api.Usage, period time.Duration, sparklines bool) {
	recorder, now := h.enforcer.Activity(), time.Now()
	watched, missed := recorder.Watched(now)
	usage.WatchedSeconds, usage.UnwatchedSeconds = seconds(watched), seconds(missed)
	usage.YoungerRules = map[string]int64{}
	for name, age := range recorder.YoungerRules(now) {
		usage.YoungerRules[name] = seconds(age)
	}
	period = min(period, watched+time.Second) // the watch may be ahead of the clock's first look
	usage.GrowthSeconds = min(seconds(period), usage.WatchedSeconds)
	orNone := func(limit *int64) int64 { return *cmp.Or(limit, new(keyspace.NoLimit)) }
	for _, groups := range [][]api.Group{usage.Groups, usage.EmptyGroups, usage.PseudoGroups} {
		for i := range groups {
			g := &groups[i]
			trend := recorder.Trend(now, period, g.Name, &keyspace.Limits{MaxBytes: orNone(g.MaxBytes), MaxKeys: orNone(g.MaxKeys)}, sparklines)
			g.PeakBytes, g.GrowthBytes, g.PeriodWrittenBytes, g.Sparkline = max(trend.Peak, g.Bytes), trend.Growth, trend.Written, trend.Sparkline
			if trend.UntilFull > 0 && !stoppedSooner(g) {
				g.SecondsUntilFull = new(seconds(trend.UntilFull))
			}
		}
	}
}

// stoppedSooner reports whether something else holds g back before its own limit can.
func stoppedSooner(g *api.Group) bool {
	r := g.LastRefusal
	return r != nil && r.Recent && !r.Warned && (r.Group != g.Name || r.Limit == api.BrakeLimit)
}

func (h *Handler) timeline(ctx context.Context, query url.Values) (api.Timeline, *failure) {
	period, failed := periodIn(query, activity.Week)
	if failed == nil {
		_, failed = h.awaitLedger(ctx, query)
	}
	if failed != nil {
		return api.Timeline{}, failed
	}
	name, recorder := groupIn(query), h.enforcer.Activity()
	present, known := h.enforcer.Present(name)
	if !known {
		return api.Timeline{}, noGroup(name)
	}
	now := time.Now()
	watched, _ := recorder.Watched(now)
	period = min(period, watched+time.Second)
	var points []api.Point
	for _, p := range recorder.Timeline(now, period, name) {
		points = append(points, api.Point{Time: int64(p.At), Bytes: p.Bytes, Keys: int64(p.Keys), PeakBytes: p.Peak, HistoryBytes: p.History, WrittenBytes: p.Written})
	}
	// A timeline learns of a scan or a compaction a little after the ledger does.
	last := &points[len(points)-1]
	last.Bytes, last.PeakBytes, last.HistoryBytes = present.Bytes, max(last.PeakBytes, present.Bytes), present.HistoryBytes
	if last.Keys = present.Keys; name == "" {
		points = withFile(points, recorder.FileTimeline(now, period))
	}
	return api.Timeline{Group: name, Points: points}, nil
}

// withFile adds etcd's file to each point, and a point wherever only the file changed.
func withFile(points []api.Point, file activity.Timeline) []api.Point {
	for _, f := range file {
		i, found := slices.BinarySearchFunc(points, int64(f.At), func(p api.Point, at int64) int { return cmp.Compare(p.Time, at) })
		if !found && i > 0 {
			held := points[i-1]
			held.Time, held.PeakBytes = int64(f.At), held.Bytes
			points = slices.Insert(points, i, held)
		}
	}
	for i := range points {
		f := file.At(points[i].Time)
		points[i].FileBytes, points[i].InUseBytes = f.Bytes, f.History
	}
	return points
}
