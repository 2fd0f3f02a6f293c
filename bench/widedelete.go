package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	wideKeys  = 100_000
	wideLease = 1
)

var wideStart, wideEnd = []byte("/t/wide/"), []byte("/t/wide0")

// fillWide writes keys with names of 100 bytes straight to etcd.
func (l *lab) fillWide(e *etcd, revisions, keysEach int, lease int64) error {
	group, ctx := errgroup.WithContext(l.ctx)
	group.SetLimit(manyClients)
	for revision := range revisions {
		group.Go(func() error {
			txn := &pb.TxnRequest{}
			for i := range keysEach {
				op := putOp(fmt.Appendf(nil, "%s%092d", wideStart, revision*keysEach+i), []byte("v"))
				op.GetRequestPut().Lease = lease
				txn.Success = append(txn.Success, op)
			}
			_, err := e.kv.Txn(ctx, txn)
			return err
		})
	}
	return group.Wait()
}

// wideDeletes is one way to delete, and what it measured by round.
type wideDeletes struct {
	name string
	send func(*etcd) error

	watcher, ledger, peakMiB sample // seconds from sending, and the proxy's memory
	unchecked                atomic.Int64
}

func benchWideDeletes(l *lab) error {
	table("100,000 keys with names of 100 B go in one revision", "By", "A plain watcher has it, s", "The ledger has it, s", "Later by, s", "Creates let into a full namespace", "Peak RSS, MiB")
	for _, w := range []*wideDeletes{
		{name: "delete", send: func(e *etcd) error {
			_, err := e.kv.DeleteRange(l.ctx, &pb.DeleteRangeRequest{Key: wideStart, RangeEnd: wideEnd})
			return err
		}},
		{name: "lease revoke", send: func(e *etcd) error {
			_, err := pb.NewLeaseClient(e.conn).LeaseRevoke(l.ctx, &pb.LeaseRevokeRequest{ID: wideLease})
			return err
		}},
	} {
		for range l.heavyRounds() {
			if err := l.timeWideDelete(w); err != nil {
				return err
			}
		}
		row(w.name, w.watcher.median(2), w.ledger.median(2), w.ledger.minus(w.watcher).spread(2), strconv.FormatInt(w.unchecked.Load(), 10), w.peakMiB.median(0))
	}
	return nil
}

func (l *lab) timeWideDelete(w *wideDeletes) error {
	e, err := l.startEtcd()
	if err != nil {
		return err
	}
	defer e.stop(syscall.SIGKILL)
	if _, err := pb.NewLeaseClient(e.conn).LeaseGrant(l.ctx, &pb.LeaseGrantRequest{ID: wideLease, TTL: 3600}); err != nil {
		return err
	}
	if err := l.fillWide(e, wideKeys/100, 100, wideLease); err != nil {
		return err
	}
	p, err := l.open(quotaproxy, e)
	if err != nil {
		return err
	}
	defer p.proxy.stop(syscall.SIGKILL)

	group, ctx := errgroup.WithContext(l.ctx)
	watch, err := pb.NewWatchClient(e.conn).Watch(ctx)
	if err != nil {
		return err
	}
	if err := watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: wideStart, RangeEnd: wideEnd}}}); err != nil {
		return err
	}
	if _, err := watch.Recv(); err != nil {
		return err
	}
	followed, stop := context.WithCancel(ctx)
	began := time.Now()
	group.Go(func() error {
		reply, err := watch.Recv()
		if w.watcher = append(w.watcher, time.Since(began).Seconds()); err == nil && len(reply.Events) != wideKeys {
			err = fmt.Errorf("the watcher got %d events, want %d", len(reply.Events), wideKeys)
		}
		return err
	})
	group.Go(func() error {
		defer stop()
		if err := w.send(e); err != nil {
			return err
		}
		err := l.await(p.proxy, func() error { return l.fetch(p.admin, "/api/v1/usage?consistent=true", io.Discard) })
		w.ledger, w.peakMiB = append(w.ledger, time.Since(began).Seconds()), append(w.peakMiB, p.proxy.peakMiB())
		return err
	})
	group.Go(func() error {
		_, err := l.driveUntil(followed, p, 1, w.createInFullNamespace)
		return err
	})
	return group.Wait()
}

func (w *wideDeletes) createInFullNamespace(ctx context.Context, c *client) error {
	key := fmt.Appendf(nil, "/registry/configmaps/%s/object-%d", fullNamespace, w.unchecked.Load())
	switch _, err := save(ctx, c.kv, key, objectValue(smallValue), 0); {
	case err == nil:
		w.unchecked.Add(1)
	case status.Code(err) != codes.ResourceExhausted:
		return err
	}
	return nil
}
