package database

import (
	"context"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// catchUpTime is how long a member may take to serve again once it has been
// defragmented. It has the writes of that time to apply.
const catchUpTime = time.Minute

// Reclaimer frees what is not live in every member's file. It deletes no key.
type Reclaimer struct {
	// Revision is etcd's newest and Compacted its compact revision, as they were
	// when the Reclaimer was made.
	Revision, Compacted int64

	targets []*target
	quota   int64
}

// NewReclaimer reaches every member directly, and fails unless all are healthy.
// It changes nothing. quota is for an etcd that reports none, and may be 0.
func NewReclaimer(ctx context.Context, cluster *upstream.Cluster, quota int64) (*Reclaimer, error) {
	targets, err := reachAll(ctx, cluster)
	if err != nil {
		return nil, err
	}
	r := &Reclaimer{targets: targets, quota: quota}
	if err = r.checkHealth(ctx); err == nil {
		r.Revision = r.voter().status.Header.Revision
		r.Compacted, err = compactRevision(ctx, r.voter().direct, 0)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close hangs up.
func (r *Reclaimer) Close() { hangUp(r.targets) }

func (r *Reclaimer) voter() *target {
	return r.targets[slices.IndexFunc(r.targets, func(t *target) bool { return !t.IsLearner })]
}

func (r *Reclaimer) checkHealth(ctx context.Context) error {
	for _, t := range r.targets {
		if err := t.awaitHealth(ctx, 0); err != nil {
			return err
		}
	}
	return nil
}

// Files returns the members' files, the leader's last.
func (r *Reclaimer) Files() []File {
	var files []File
	for _, t := range leaderLast(r.targets) {
		files = append(files, r.file(t))
	}
	return files
}

func (r *Reclaimer) file(t *target) File {
	return File{
		Member: nameOf(t.Member), Endpoint: t.direct.endpoint, Leader: t.leads(), Learner: t.IsLearner,
		Bytes: t.status.DbSize, InUseBytes: t.status.DbSizeInUse, QuotaBytes: quotaOf(t.status, r.quota),
	}
}

func leaderLast(targets []*target) (ordered []*target) {
	for _, leads := range []bool{false, true} {
		for _, t := range targets {
			if t.leads() == leads {
				ordered = append(ordered, t)
			}
		}
	}
	return ordered
}

// NoSpace reports whether the NOSPACE alarm was raised at the last health check.
func (r *Reclaimer) NoSpace() bool {
	return slices.Contains(alarmsIn(r.voter().status), pb.AlarmType_NOSPACE.String())
}

// Compact drops the history up to revision, and returns once every member has
// freed it. A member that was defragmented sooner would copy what is about to go.
//
// Only the member that is asked waits for its own work, so each is asked. The
// later ones answer that the revision is compacted, but they too wait first.
func (r *Reclaimer) Compact(ctx context.Context, revision int64) error {
	if err := r.checkHealth(ctx); err != nil {
		return err
	}
	for _, t := range r.targets {
		if t.IsLearner {
			continue
		}
		_, err := pb.NewKVClient(t.direct).Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
		if err != nil && !etcderr.Is(err, rpctypes.ErrCompacted) {
			return fmt.Errorf("compact member %s: %w", nameOf(t.Member), plain(err))
		}
	}
	return nil
}

// Defragment rewrites each member's file without its free pages, and calls done
// after each. A member serves nothing meanwhile, so they go one at a time and
// only while all are healthy. The leader goes last: its pause may stop all writes.
func (r *Reclaimer) Defragment(ctx context.Context, done func(before, after File)) error {
	left := slices.DeleteFunc(slices.Clone(r.targets), func(t *target) bool { return t.IsLearner })
	for len(left) > 0 {
		if err := r.checkHealth(ctx); err != nil {
			return err
		}
		left = leaderLast(left) // the leader may have changed
		t := left[0]
		before := r.file(t)
		if _, err := pb.NewMaintenanceClient(t.direct).Defragment(ctx, &pb.DefragmentRequest{}); err != nil {
			return fmt.Errorf("defragment member %s: %w", before.Member, plain(err))
		}
		if err := t.awaitHealth(ctx, catchUpTime); err != nil {
			return err
		}
		done(before, r.file(t))
		left = left[1:]
	}
	return r.checkHealth(ctx)
}

// Disarm clears every member's NOSPACE alarm, and no other.
func (r *Reclaimer) Disarm(ctx context.Context) error {
	maintenance := pb.NewMaintenanceClient(r.voter().direct)
	raised, err := maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	for _, alarm := range raised.GetAlarms() {
		if err == nil && alarm.Alarm == pb.AlarmType_NOSPACE {
			_, err = maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm})
		}
	}
	if err != nil {
		return fmt.Errorf("disarm the alarm: %w", plain(err))
	}
	return nil
}
