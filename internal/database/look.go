package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/database/plan"
)

// healthTimeout is how long a healthy member may take to answer.
const healthTimeout = 3 * time.Second

// Look checks every member, and changes nothing. quota is for an etcd that tells
// none, and may be 0.
func (r *Reclaimer) Look(ctx context.Context, quota int64) plan.Etcd {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listed, err := pb.NewClusterClient(r.cluster.Own()).MemberList(call, &pb.MemberListRequest{})
	if err != nil {
		return plan.Etcd{Problem: plain(err).Error(), Ended: time.Now()}
	}
	slices.SortFunc(listed.Members, func(a, b *pb.Member) int { return cmp.Compare(a.ID, b.ID) })
	r.roster.reach(ctx, listed.Members)

	e := plan.Etcd{Members: make([]plan.Member, len(listed.Members))}
	checks := make([]check, len(listed.Members))
	// Learners go first, so that one which hangs does not use up a voter's turn.
	for _, learners := range []bool{true, false} {
		e.Began = time.Now()
		var checking sync.WaitGroup
		for i, m := range listed.Members {
			if m.IsLearner == learners {
				checking.Go(func() { checks[i] = r.check(ctx, m) })
			}
		}
		checking.Wait()
	}
	e.Ended = time.Now()

	lasted := false
	for i, listed := range listed.Members {
		m, c := &e.Members[i], checks[i]
		*m = plan.Member{ID: listed.ID, Name: nameOf(listed), Endpoint: c.endpoint, Learner: listed.IsLearner, NotStarted: notStarted(listed)}
		if c.err != nil {
			m.Problem, m.Defragmenting = c.err.Error(), errors.Is(c.err, errDefragmenting)
			continue
		}
		m.Leader, m.Version = c.status.Leader == m.ID, plan.Version(c.status.Version)
		m.Size, m.InUse, m.Quota = c.status.DbSize, c.status.DbSizeInUse, quotaOf(c.status, quota)
		if !m.Learner {
			to, alarms := r.roster.contacts[m.ID], alarmsIn(c.status)
			lasted = lasted || to.checked
			to.checked, to.compacted = true, c.compacted
			e.Revision, e.Compacted = max(e.Revision, c.status.Header.Revision), max(e.Compacted, c.compacted)
			e.NoSpace = e.NoSpace || slices.Contains(alarms, pb.AlarmType_NOSPACE.String())
			e.Corrupt = e.Corrupt || slices.Contains(alarms, pb.AlarmType_CORRUPT.String())
		}
	}
	e.Anew = e.Revision > 0 && !lasted
	return e
}

// check is what one member has answered.
type check struct {
	endpoint  string
	status    *pb.StatusResponse
	compacted int64
	err       error
}

func (r *Reclaimer) check(ctx context.Context, m *pb.Member) (c check) {
	to := r.roster.contacts[m.ID]
	if to == nil {
		return check{err: r.roster.whyMissing(m)}
	}
	c = check{endpoint: to.endpoint}
	call, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if err := c.ask(call, to, m); err != nil {
		c.err = fmt.Errorf("%s: %w", to.endpoint, to.explain(ctx, err))
	}
	if errors.Is(c.err, errSpread) {
		to.Close() // the next look dials again
	}
	return c
}

// ask begins with a linearizable read, which only a member that follows a leader
// and is up to date answers. etcd's own health check fails under any alarm.
func (c *check) ask(ctx context.Context, to *contact, m *pb.Member) (err error) {
	if !m.IsLearner {
		if _, err := pb.NewKVClient(to).Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true}); err != nil {
			return err
		}
		if c.compacted, err = compactRevision(ctx, to, to.compacted); err != nil {
			return err
		}
	}
	if c.status, err = to.status(ctx); err == nil && c.status.Header.MemberId != m.ID {
		return errSpread
	}
	return err
}
