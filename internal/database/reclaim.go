package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"

	"github.com/quotaproxy/quotaproxy/internal/database/plan"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

const (
	// actionTimeout only keeps a member whose disk hangs from holding us for ever.
	actionTimeout = 30 * time.Minute
	// etcd waits for ever for a change of leader that raft has given up.
	handOverTimeout = 15 * time.Second
	// etcd counts a page as free two commits after the one that dropped it.
	settlingCommits = 3
)

// Reclaimer frees what is not live in every member's file. It looks at etcd, asks
// package plan for the next step, and takes it. It deletes no key and writes none.
type Reclaimer struct {
	*plan.Planner

	cluster *upstream.Cluster
	roster  roster
}

// NewReclaimer returns a Reclaimer with cluster's own credentials.
func NewReclaimer(cluster *upstream.Cluster) *Reclaimer {
	return &Reclaimer{Planner: plan.New(), cluster: cluster, roster: roster{cluster: cluster, contacts: map[uint64]*contact{}}}
}

// Close hangs up.
func (r *Reclaimer) Close() { r.roster.keep(func(uint64, *contact) bool { return false }) }

// Deed is a step that has been taken.
type Deed struct {
	plan.Step
	At   time.Time
	Size int64 // of the member's file after a defragmentation
	Err  error
}

// String tells the deed in a printable sentence with no full stop.
func (d Deed) String() string {
	switch {
	case d.Err != nil:
		return "Failed to " + keyspace.Escape([]byte(d.Err.Error()))
	case d.Action == plan.Defragment:
		return fmt.Sprintf("Defragmented %s from %s to %s", d.Member.Printable(), keyspace.FormatSize(d.Member.Size), keyspace.FormatSize(d.Size))
	case d.Action == plan.HandOver:
		return fmt.Sprintf("Made %s the leader in place of %s", d.Heir.Printable(), d.Member.Printable())
	case d.Action == plan.Disarm:
		return "Disarmed the NOSPACE alarm"
	}
	return fmt.Sprintf("Compacted to revision %d", d.Revision)
}

// Run takes steps toward the goal until none is left or one fails, and tells of
// each deed. It returns its last look at etcd, and why it stopped there.
func (r *Reclaimer) Run(ctx context.Context, goal plan.Goal, quota int64, tell func(Deed)) (plan.Etcd, plan.Step, error) {
	for {
		etcd := r.Look(ctx, quota)
		if ctx.Err() != nil {
			return etcd, plan.Step{}, ctx.Err()
		}
		step := r.Next(etcd, goal)
		if step.Action == plan.Wait && !step.Passing() {
			return etcd, step, nil
		}
		if deed, told := r.take(ctx, etcd, step); deed.Err != nil {
			return etcd, step, deed.Err
		} else if told {
			tell(deed)
		}
	}
}

// take carries out a step, and reports whether that is worth telling.
func (r *Reclaimer) take(ctx context.Context, etcd plan.Etcd, step plan.Step) (deed Deed, told bool) {
	deed.Step = step
	if step.Action == plan.Wait {
		pause := time.Second
		if step.Passing() {
			pause /= 4
		}
		// Replicas that looked in step would both defragment the same member.
		nap.For(ctx, pause/2+rand.N(pause))
		return deed, false
	}
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	switch step.Action {
	case plan.Defragment:
		if !step.By.IsZero() && time.Now().After(step.By) {
			return deed, false
		}
		deed.Size, deed.Err = r.defragment(ctx, step.Member)
	case plan.HandOver:
		deed.Err = r.handOver(ctx, step)
	case plan.Disarm:
		deed.Err = r.disarm(ctx, etcd)
	default:
		deed.Err = r.compact(ctx, etcd, step.Revision)
	}
	deed.At = time.Now()
	r.Did(step, deed.Size, deed.Err, deed.At)
	return deed, step.Action != plan.Settle || deed.Err != nil
}

// compact drops the history up to revision, and returns once that shows in the
// size of every healthy member. It leaves kube-apiserver's compact_rev_key alone.
//
// Only the member that is asked waits for its own work, so each is asked. All but
// the first answer that the revision is compacted, but they too wait, and then
// commit. Those commits are what makes an idle etcd count its free pages again.
func (r *Reclaimer) compact(ctx context.Context, etcd plan.Etcd, revision int64) error {
	var asking errgroup.Group
	for _, m := range slices.DeleteFunc(etcd.Voters(), func(m plan.Member) bool { return !m.Healthy() }) {
		asking.Go(func() error {
			for range settlingCommits {
				_, err := pb.NewKVClient(r.roster.contacts[m.ID]).Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
				if err != nil && !etcderr.Is(err, rpctypes.ErrCompacted) {
					return fmt.Errorf("compact member %s: %w", m.Name, plain(err))
				}
			}
			return nil
		})
	}
	return asking.Wait()
}

// defragment uses the very connection on which the member was checked.
func (r *Reclaimer) defragment(ctx context.Context, m plan.Member) (size int64, err error) {
	to := r.roster.contacts[m.ID]
	var status *pb.StatusResponse
	if _, err = pb.NewMaintenanceClient(to).Defragment(ctx, &pb.DefragmentRequest{}); err == nil {
		status, err = to.status(ctx)
	}
	if err != nil {
		return 0, fmt.Errorf("defragment member %s: %w", m.Name, plain(err))
	}
	return status.DbSize, nil
}

func (r *Reclaimer) handOver(ctx context.Context, step plan.Step) error {
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	_, err := pb.NewMaintenanceClient(r.roster.contacts[step.Member.ID]).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: step.Heir.ID})
	if err != nil && !etcderr.Is(err, rpctypes.ErrNotLeader) { // or another replica was first
		return fmt.Errorf("make member %s the leader: %w", step.Heir.Name, plain(err))
	}
	return nil
}

// disarm clears every member's NOSPACE alarm, and no other.
func (r *Reclaimer) disarm(ctx context.Context, etcd plan.Etcd) error {
	maintenance := pb.NewMaintenanceClient(r.voter(etcd))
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

// voter returns the way to a healthy voting member. Halt ensures that there is one.
func (r *Reclaimer) voter(etcd plan.Etcd) *contact {
	voters := etcd.Voters()
	return r.roster.contacts[voters[slices.IndexFunc(voters, plan.Member.Healthy)].ID]
}

var errNotRoot = errors.New("with auth on, reclaiming needs etcd's root role")

// CheckRoot fails if etcd would not let us take every step. Only root may list
// the users, which changes nothing.
func (r *Reclaimer) CheckRoot(ctx context.Context, etcd plan.Etcd) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := pb.NewAuthClient(r.voter(etcd)).UserList(ctx, &pb.AuthUserListRequest{})
	switch {
	case forbidden(err):
		return fmt.Errorf("%w; run: etcdctl user grant-role %s root", errNotRoot, cmp.Or(r.cluster.User(), "USER"))
	case err != nil:
		return fmt.Errorf("ask etcd for our rights: %w", plain(err))
	}
	return nil
}
