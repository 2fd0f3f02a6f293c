package follower

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// reason is why a ledger is rebuilt, and the label of the metric that counts it.
type reason string

const (
	reasonStart     reason = "start"     // there was no ledger
	reasonCompacted reason = "compacted" // the changes it lacks are gone
	reasonHistory   reason = "history"   // etcd is another cluster, or was restored or wiped
	reasonGap       reason = "gap"       // revisions came with no events
	reasonBacklog   reason = "backlog"   // catching up would cost more than a scan
	reasonDrift     reason = "drift"     // an audit found differences
)

// The keys that are looked up to recognise a history. A restore loses the
// newest writes; the others are spread over the keyspace.
const (
	newestSamples = 16
	spreadSamples = 16
)

// outdatedError says that the ledger needs a scan.
type outdatedError struct {
	reason reason
	detail string
}

func (e *outdatedError) Error() string { return e.detail }

func outdated(why reason, format string, args ...any) *outdatedError {
	return &outdatedError{reason: why, detail: fmt.Sprintf(format, args...)}
}

// checkHead compares a linearizable read with what was known before it began.
// A clusterID of 0 is unknown.
func checkHead(head summary, clusterID uint64, revision int64) error {
	if clusterID != 0 && head.clusterID != clusterID {
		return outdated(reasonHistory, "etcd is cluster %x, but the ledger is of another cluster, %x", head.clusterID, clusterID)
	}
	if head.revision < revision {
		return outdated(reasonHistory, "etcd is at revision %d, behind the ledger's %d: it was restored or wiped", head.revision, revision)
	}
	return nil
}

// checkHistory asks whether etcd, at the ledger's revision, held what the
// ledger holds. It is quick rather than certain; an audit follows.
func checkHistory(ctx context.Context, conn grpc.ClientConnInterface, clusterID uint64, index *accounting.Index, revision int64) error {
	head, err := readHead(ctx, conn, callTimeout)
	if err != nil {
		return err
	}
	if err := checkHead(head, clusterID, revision); err != nil {
		return err
	}
	return explainCompacted(checkKeys(ctx, conn, index, revision), revision)
}

// explainCompacted words the error of a read at the ledger's revision.
func explainCompacted(err error, revision int64) error {
	if etcderr.Is(err, rpctypes.ErrGRPCCompacted) {
		return outdated(reasonCompacted, "etcd has compacted the ledger's revision %d, or was restored with --bump-revision", revision)
	}
	return err
}

func checkKeys(ctx context.Context, conn grpc.ClientConnInterface, index *accounting.Index, revision int64) error {
	// Both sides walk all their keys, so let them do it at the same time.
	sampled := make(chan []accounting.Change, 1)
	go func() { sampled <- sample(index) }()
	keys := int64(index.Len())
	count, err := countKeys(ctx, conn, revision)
	samples := <-sampled
	if err != nil {
		return err
	}
	if count != keys {
		return outdated(reasonHistory, "etcd has %d keys at revision %d and the ledger has %d: etcd was restored or wiped", count, revision, keys)
	}
	var r reply
	for _, known := range samples {
		if err := readRange(ctx, conn, callTimeout, &pb.RangeRequest{Key: known.Key, Revision: revision}, &r); err != nil {
			return err
		}
		if len(r.changes) != 1 || r.changes[0].Entry != known.Entry {
			return outdated(reasonHistory, "key %s at revision %d is not what the ledger remembers: etcd was restored or wiped", keyspace.Shorten(keyspace.Escape(known.Key)), revision)
		}
	}
	return nil
}

func sample(index *accounting.Index) []accounting.Change {
	var newest, spread []accounting.Change
	newestFirst := func(a, b accounting.Change) int { return cmp.Compare(b.ModRevision, a.ModRevision) }
	keepNewest := func() {
		slices.SortFunc(newest, newestFirst)
		newest = newest[:min(len(newest), newestSamples)]
	}
	stride, untilNext, tooOld := index.Len()/spreadSamples+1, 0, int64(0)
	for key, entry := range index.Range(nil, nil) {
		if untilNext--; untilNext < 0 {
			spread, untilNext = append(spread, accounting.Change{Key: key, Entry: entry}), stride-1
		} else if entry.ModRevision > tooOld {
			if newest = append(newest, accounting.Change{Key: key, Entry: entry}); len(newest) == 16*newestSamples {
				keepNewest()
				tooOld = newest[newestSamples-1].ModRevision
			}
		}
	}
	keepNewest()
	return append(newest, spread...)
}
