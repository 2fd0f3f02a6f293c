package database

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
)

// countedKeys is for how many keys the rewrites are counted. A key that is
// rewritten often is among those written last.
const countedKeys = 1000

// Estimate returns about how large a file would be, once it is compacted to upTo
// and defragmented. head is etcd's newest revision.
//
// What stays is the keys as they were at upTo, and every write since. A watch
// would show those writes exactly, but etcd would load them all at once, and they
// may be gigabytes. So each key's versions are taken to be as large as its last,
// and a key that came and went is missed.
func Estimate(ctx context.Context, conn grpc.ClientConnInterface, upTo, head int64, progress func(keys, total int64)) (bytes int64, err error) {
	now, _, err := follower.Scan(ctx, conn, follower.ScanOptions{Progress: progress})
	then := now
	if err == nil && upTo < head {
		then, _, err = follower.Scan(ctx, conn, follower.ScanOptions{Revision: upTo, Progress: progress})
	}
	if err != nil {
		return 0, err
	}
	for _, entry := range then.Range(nil, nil) {
		bytes += accounting.Footprint(entry.Size)
	}
	var written []accounting.Change
	for key, entry := range now.Range(nil, nil) {
		if upTo < head && entry.ModRevision > upTo {
			written = append(written, accounting.Change{Key: slices.Clone(key), Entry: entry})
		}
	}
	slices.SortFunc(written, func(a, b accounting.Change) int { return cmp.Compare(b.ModRevision, a.ModRevision) })
	for i, last := range written {
		writes := int64(1)
		if i < countedKeys {
			if writes, err = writesSince(ctx, conn, last.Key, upTo); err != nil {
				return 0, fmt.Errorf("count a key's versions: %w", plain(err))
			}
		}
		bytes += writes * accounting.Footprint(last.Size)
	}
	return bytes, nil
}

// writesSince goes by the key's version, which counts its writes since it was created.
func writesSince(ctx context.Context, conn grpc.ClientConnInterface, key []byte, revision int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{
		{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key, KeysOnly: true, Revision: revision}}},
		{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key, KeysOnly: true}}},
	}})
	if err != nil {
		return 0, err
	}
	switch then, now := reply.Responses[0].GetResponseRange().GetKvs(), reply.Responses[1].GetResponseRange().GetKvs(); {
	case len(now) == 0:
		return 1, nil
	case len(then) == 0 || then[0].CreateRevision != now[0].CreateRevision:
		return now[0].Version, nil
	default:
		return now[0].Version - then[0].Version, nil
	}
}
