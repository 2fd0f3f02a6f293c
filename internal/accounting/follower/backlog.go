package follower

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// The backlog is the revisions that etcd has and the watch has yet to deliver.
//
// etcd sends a backlog in passes. Each pass decodes all that is left, under the
// lock that commits need, and sends only the first thousand revisions. Catching
// up therefore costs the square of the backlog, and holds up etcd's writes,
// while a scan reads each live key once. But only the watch tells which group
// left which history, so a backlog that is soon caught up is never scanned past.
const (
	passRevisions = 1000
	passInterval  = 100 * time.Millisecond
	// quickCatchUp is about what 10,000 small revisions take.
	quickCatchUp = 1500 * time.Millisecond

	// About what etcd takes to read a record, for a watch and a scan alike.
	timePerRecord = 4 * time.Microsecond
	timePerByte   = time.Nanosecond
)

type backlog struct {
	revisions int64
	events    accounting.Usage // an estimate
}

// backlogAfter returns what is left after a reply, taking it to be like the
// reply. Deletes are left out, since one wide delete does not foretell another.
func backlogAfter(r *reply) backlog {
	if len(r.changes) == 0 {
		return backlog{}
	}
	first, last := r.changes[0].ModRevision, r.changes[len(r.changes)-1].ModRevision
	var puts accounting.Usage
	for i := range r.changes {
		puts = puts.Add(r.changes[i].Usage())
	}
	left, sent := r.revision-last, last-first+1
	return backlog{left, accounting.Usage{Keys: puts.Keys * left / sent, Bytes: puts.Bytes / sent * left}}
}

func readSeconds(records accounting.Usage) float64 {
	return float64(records.Keys)*timePerRecord.Seconds() + float64(records.Bytes)*timePerByte.Seconds()
}

func (b backlog) seconds() float64 {
	passes := float64((b.revisions + passRevisions - 1) / passRevisions)
	return passes*passInterval.Seconds() + (passes+1)/2*readSeconds(b.events)
}

func (b backlog) quick() bool {
	return b.revisions <= passRevisions || b.seconds() <= quickCatchUp.Seconds()
}

// check fails if it is better to scan the live keys than to catch up.
func (b backlog) check(live accounting.Usage) error {
	if b.quick() || b.seconds() <= readSeconds(live) {
		return nil
	}
	return outdated(reasonBacklog, "the ledger is %d revisions behind etcd: a scan is cheaper than catching up", b.revisions)
}

// checkBacklog judges the backlog of a ledger before a watch asks etcd for it.
func checkBacklog(ctx context.Context, conn grpc.ClientConnInterface, index *accounting.Index, revision int64, head summary) error {
	b := backlog{revisions: head.revision - revision}
	if b.revisions <= passRevisions {
		return nil
	}
	// If the backlog is gone, that is the cause to name.
	if err := readRange(ctx, conn, callTimeout, &pb.RangeRequest{Key: zeroKey, Revision: revision, CountOnly: true}, &reply{}); err != nil {
		return explainCompacted(err, revision)
	}
	keys, err := countKeys(ctx, conn, 0)
	if err != nil {
		return err
	}
	// Each revision has an event, and so has each key that came or went.
	known := usageOf(index)
	b.events.Keys = max(b.revisions, keys-known.Keys, known.Keys-keys)
	return b.check(accounting.Usage{Keys: keys, Bytes: known.Bytes})
}

// checkRest judges the backlog that a running watch has shown. That finds wider
// revisions than checkBacklog could know of, and a watch that has fallen behind.
func (f *Follower) checkRest(b backlog) error {
	if b.quick() {
		return nil
	}
	index, _ := f.sink.Snapshot()
	return b.check(usageOf(index))
}

func (f *Follower) scanTime() time.Duration {
	index, _ := f.sink.Snapshot()
	return time.Duration(readSeconds(usageOf(index)) * float64(time.Second))
}

func usageOf(index *accounting.Index) (total accounting.Usage) {
	for _, entry := range index.Range(nil, nil) {
		total = total.Add(entry.Usage())
	}
	return total
}
