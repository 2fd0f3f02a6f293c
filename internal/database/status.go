// Package database looks after etcd's file: Sampler reads how full it is on
// every member, and Reclaimer frees what is not live, for the reclaim command and
// for Automate. Package plan makes its decisions.
//
// A member is reached at a configured endpoint if one leads to it, and otherwise
// at the URLs that it advertises. An endpoint may be a load balancer, and several
// members may advertise the same URL, so only the id in an answer says whose it is.
package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/etcderr"
)

// defaultQuota is etcd's, when it has no --quota-backend-bytes.
const defaultQuota = 2 << 30

// quotaOf returns a member's quota, or else configured, which may be 0.
func quotaOf(status *pb.StatusResponse, configured int64) int64 {
	if status.DbSizeQuota > 0 {
		return status.DbSizeQuota
	}
	return configured
}

// noQuota says why a member's quota is unknown. unread is why /metrics did not give it.
func noQuota(status *pb.StatusResponse, unread error) error {
	if status.DbSizeQuota < 0 {
		return errors.New("etcd runs with no quota; set database.quota to the size that its file must stay under")
	}
	return fmt.Errorf("etcd %s tells its quota only in its metrics, which cannot be read (%w); "+
		"set database.quota to its --quota-backend-bytes, which is 2GiB by default", status.Version, cmp.Or(unread, errNoAnswer))
}

// alarmsIn picks the alarms out of a Status reply's errors, where each member's
// reads like "memberID:1 alarm:NOSPACE". The Alarm call would cost a raft proposal.
func alarmsIn(status *pb.StatusResponse) (alarms []string) {
	for _, text := range status.Errors {
		if _, name, found := strings.Cut(text, "alarm:"); found {
			alarms = append(alarms, strings.TrimSpace(name))
		}
	}
	slices.Sort(alarms)
	return slices.Compact(alarms)
}

// nameOf returns a member's name, or its id as etcdctl prints it.
func nameOf(m *pb.Member) string { return cmp.Or(m.Name, strconv.FormatUint(m.ID, 16)) }

// readAt makes a read that etcd answers from memory, and returns the member's
// newest revision. It fails if revision is compacted or yet to come.
func readAt(ctx context.Context, conn grpc.ClientConnInterface, revision int64) (head int64, err error) {
	reply, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte{0}, Revision: revision, Serializable: true, CountOnly: true})
	return reply.GetHeader().GetRevision(), err
}

// compactRevision returns a member's compact revision, which Status leaves out.
// It is the oldest revision that can be read. If that is still known, one read
// shows it; otherwise it is found by bisection.
func compactRevision(ctx context.Context, conn grpc.ClientConnInterface, known int64) (int64, error) {
	gone := max(known, 1)
	_, err := readAt(ctx, conn, gone)
	switch {
	case etcderr.Is(err, rpctypes.ErrFutureRev) && known > 0:
		return compactRevision(ctx, conn, 0) // etcd was restored, or this member lags
	case !etcderr.Is(err, rpctypes.ErrCompacted):
		return known, err
	}
	kept, err := readAt(ctx, conn, 0)
	for err == nil && kept-gone > 1 {
		middle := gone + (kept-gone)/2
		if _, err = readAt(ctx, conn, middle); etcderr.Is(err, rpctypes.ErrCompacted) {
			gone, err = middle, nil
		} else {
			kept = middle
		}
	}
	return kept, err
}
