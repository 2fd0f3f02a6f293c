package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// freshness is how old etcd's figures may be before a reader of usage waits for
// new ones, so that they do not trail the live bytes that are shown beside them.
const freshness = time.Second

// sampleWait bounds that wait, since samples take turns.
const sampleWait = 2 * time.Second

// freshenDatabase does not make a reader wait for an etcd that is not answering.
func (h *Handler) freshenDatabase(ctx context.Context, consistent bool) {
	answering, recent := false, false
	for _, m := range h.enforcer.Brake().Database.Members {
		answering, recent = answering || !m.Old, recent || time.Since(m.Asked) < freshness
	}
	if consistent || answering && !recent {
		ctx, cancel := context.WithTimeout(ctx, sampleWait)
		defer cancel()
		h.enforcer.Resample(ctx)
	}
}

// NewDatabase gives the members' figures their public shape, and explains them
// by what a ledger holds. It is nil until a member has answered.
func NewDatabase(db accounting.Database, held accounting.Contents) *api.Database {
	largest, known := db.Largest()
	if !known {
		return nil
	}
	out := &api.Database{
		Member: keyspace.Escape([]byte(largest.Name)), File: newFile(largest), Alarms: db.Alarms,
		Contents: newContents(largest.InUse, held), CompactRevision: db.Compacted,
	}
	if out.ReclaimableBytes = out.Reclaimable(); !db.CompactedAt.IsZero() {
		out.CompactedSecondsAgo = new(int64(time.Since(db.CompactedAt).Seconds()))
	}
	for _, m := range db.Members {
		out.Members = append(out.Members, api.Member{Name: keyspace.Escape([]byte(m.Name)), File: newFile(m), Problem: problem(m.Err)})
	}
	return out
}

func newFile(m accounting.Member) api.File {
	file := api.File{Bytes: m.Size, Old: m.Old}
	if !m.Asked.IsZero() {
		file.InUseBytes = &m.InUse
	}
	if m.Quota > 0 {
		file.QuotaBytes = &m.Quota
	}
	return file
}

// newContents trusts etcd's figure over the estimate of the overhead.
func newContents(inUse int64, held accounting.Contents) *api.Contents {
	data := held.Bytes + held.HistoryBytes
	rest := max(inUse-data, 0)
	overhead := min(held.Weight.Live+held.Weight.History-data, rest)
	return &api.Contents{LiveBytes: held.Bytes, HistoryBytes: held.HistoryBytes, OverheadBytes: overhead, UnexplainedBytes: rest - overhead}
}

func newBrake(state enforce.Brake, settings keyspace.Database) *api.Brake {
	b := &api.Brake{
		Mode: settings.Mode.String(), TightAt: settings.TightAt,
		Tight: state.Tight, Fragmented: state.Fragmented, RoomBytes: state.Room, Problem: problem(state.Database.Err),
	}
	if state.Tight {
		b.Fullness, b.Advice = state.Fullness(), state.Advice()
	}
	return b
}

// mostHeldBack bounds a list that a flood in many groups makes long.
const mostHeldBack = 50

// addHeldBack says whom the brake holds back, and whose promise it does not keep.
func addHeldBack(b *api.Brake, report enforce.Report) {
	// A crowd is named once, and ahead of single groups.
	slices.SortStableFunc(report.Held, func(a, b *enforce.Cause) int {
		return cmp.Compare(oneIf(a.Who() == a.Group), oneIf(b.Who() == b.Group))
	})
	for _, c := range report.Held {
		if len(b.HeldBack) < mostHeldBack && !slices.ContainsFunc(b.HeldBack, func(h api.HeldBack) bool { return h.Who == keyspace.Shorten(c.Who()) }) {
			b.HeldBack = append(b.HeldBack, *newHeldBack(c))
		}
	}
	for _, g := range report.Groups {
		if g.Promised != nil && *g.Promised < g.Limits.MinBytes {
			b.Unkept, b.UnkeptCause = append(b.Unkept, g.Name), keyspace.WhyUnkept(b.Mode == keyspace.Hard.String(), b.Problem != "")
		}
	}
}

func newHeldBack(c *enforce.Cause) *api.HeldBack {
	if c == nil {
		return nil
	}
	return &api.HeldBack{Who: keyspace.Shorten(c.Who()), Reason: c.Reason.String(), Remedy: c.RemedyName(), Cause: c.Why(), Advice: c.Advice(), Slowed: c.Slows()}
}

// problem escapes an error, which may quote a URL that etcd advertises.
func problem(err error) string {
	if err == nil {
		return ""
	}
	return keyspace.Escape([]byte(err.Error()))
}
