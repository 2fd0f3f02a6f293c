package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/nap"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

const retryPause = 100 * time.Millisecond

// File is one member's file, as a Reclaimer last saw it.
type File struct {
	Member   string `json:"member"`
	Endpoint string `json:"endpoint"`
	Leader   bool   `json:"leader"`
	Learner  bool   `json:"learner"` // etcd lets no client defragment one

	Bytes      int64 `json:"bytes"`
	InUseBytes int64 `json:"in_use_bytes"`
	QuotaBytes int64 `json:"quota_bytes,omitempty"` // 0 if unknown
}

// target is a member, and a connection that leads to it alone.
type target struct {
	*pb.Member
	direct *contact
	status *pb.StatusResponse
}

func (t *target) leads() bool { return t.status.Leader == t.ID }

// reachAll connects to every member, or says which one it cannot reach.
func reachAll(ctx context.Context, cluster *upstream.Cluster) (targets []*target, err error) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listed, err := pb.NewClusterClient(cluster.Own()).MemberList(call, &pb.MemberListRequest{})
	if err != nil {
		return nil, fmt.Errorf("list etcd's members: %w", plain(err))
	}
	for _, m := range listed.Members {
		targets = append(targets, &target{Member: m})
	}
	slices.SortFunc(targets, func(a, b *target) int { return cmp.Compare(nameOf(a.Member), nameOf(b.Member)) })

	outcomes := map[string]error{} // by endpoint, each of which is tried once
	try := func(endpoint string) {
		if _, tried := outcomes[endpoint]; !tried {
			outcomes[endpoint] = reach(ctx, cluster, endpoint, targets)
		}
	}
	for _, endpoint := range cluster.Endpoints() {
		try(endpoint)
	}
	for _, t := range targets {
		cause := errors.New("it has not started")
		for _, url := range t.ClientURLs {
			if t.direct == nil {
				try(url)
				cause = fmt.Errorf("%s: %w", url, cmp.Or(outcomes[url], errors.New("another member, or a proxy, answers there")))
			}
		}
		if t.direct == nil {
			hangUp(targets)
			return nil, fmt.Errorf("cannot reach member %s directly: %w; it must be up, and --endpoints must name etcd itself, "+
				"with each member that does not advertise a usable URL", nameOf(t.Member), cause)
		}
	}
	return targets, nil
}

// reach gives a connection to endpoint to the target that answers there.
func reach(ctx context.Context, cluster *upstream.Cluster, endpoint string, targets []*target) error {
	direct := &contact{endpoint: endpoint}
	if err := direct.connect(cluster); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	status, err := direct.status(ctx)
	for _, t := range targets {
		if err == nil && t.direct == nil && t.ID == status.Header.MemberId {
			t.direct, t.status = direct, status
			return nil
		}
	}
	direct.hangUp()
	if err != nil {
		return plain(err)
	}
	return nil
}

func hangUp(targets []*target) {
	for _, t := range targets {
		if t.direct != nil {
			t.direct.hangUp()
		}
	}
}

// awaitHealth refreshes a member's status, once it is healthy or patience is over.
func (t *target) awaitHealth(ctx context.Context, patience time.Duration) error {
	for deadline := time.Now().Add(patience); ; nap.For(ctx, retryPause) {
		err := t.checkHealth(ctx)
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("member %s is not healthy: %w", nameOf(t.Member), plain(err))
		}
	}
}

// checkHealth makes a linearizable read, which only a member that follows a
// leader answers. etcd's own health check will not do: it fails under any alarm.
func (t *target) checkHealth(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	read := &pb.RangeRequest{Key: []byte{0}, CountOnly: true, Serializable: t.IsLearner}
	if _, err := pb.NewKVClient(t.direct).Range(ctx, read); err != nil {
		return err
	}
	status, err := t.direct.status(ctx)
	switch {
	case err != nil:
		return err
	case status.Header.MemberId != t.ID:
		return fmt.Errorf("%s now leads to another member", t.direct.endpoint)
	case slices.Contains(alarmsIn(status), pb.AlarmType_CORRUPT.String()):
		return errors.New("etcd has raised its CORRUPT alarm, which freeing space does not mend")
	}
	t.status = status
	return nil
}
