//go:build e2e

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

const (
	cellsPerGroup = 32
	// One call in so many is given a millisecond or two.
	hastyCalls = 40
	backoff    = 50 * time.Millisecond
)

// worker is one client that makes one call at a time.
type worker struct {
	round   *round
	client  *clientv3.Client
	group   string
	random  *rand.Rand
	last    map[string]cell // as last seen, for a swap to expect
	history []operation
}

func (w *worker) run(until context.Context) {
	for until.Err() == nil {
		o := w.choose()
		timeout := etcdtest.Patience
		if w.random.IntN(hastyCalls) == 0 {
			timeout = time.Duration(1+w.random.IntN(2)) * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(until, timeout)
		o.sent = w.round.now()
		reply, err := w.client.Do(ctx, o.request())
		o.back = w.round.now()
		cancel()

		if err := o.settle(reply, err); err != nil {
			w.round.Errorf("%v: %v", o, err)
			return
		}
		w.history = append(w.history, o)
		switch {
		case o.outcome == unknown:
			time.Sleep(backoff)
		case o.outcome == refused:
			w.round.refusals[w.group].Add(1)
		case o.verb == read || o.outcome == missed:
			w.last[o.cell] = o.saw
		case o.verb != remove:
			w.round.writes[w.group].Add(1)
		}
		if w.group == directGroup {
			time.Sleep(2 * time.Millisecond) // it only has to be there
		}
	}
}

func (w *worker) choose() operation {
	verbs := [...]verb{read, read, read, put, put, put, swap, swap, rename, remove}
	o := operation{
		cell: fmt.Sprintf("%s%02d/", w.round.prefix(w.group), w.random.IntN(cellsPerGroup)),
		verb: verbs[w.random.IntN(len(verbs))],
		side: w.random.IntN(2),
	}
	if o.verb != read && o.verb != remove {
		o.stamp = stamp(w.round.stamps.Add(1))
	}
	if o.verb == swap {
		o.expect = w.last[o.cell][o.side]
	}
	return o
}

func (o operation) request() clientv3.Op {
	key, other := fmt.Sprint(o.cell, o.side), fmt.Sprint(o.cell, 1-o.side)
	get, set := clientv3.OpGet(o.cell, clientv3.WithPrefix()), clientv3.OpPut(key, o.stamp.value())
	switch o.verb {
	case read:
		return get
	case remove:
		return clientv3.OpDelete(key)
	case rename:
		return clientv3.OpTxn(nil, []clientv3.Op{set, clientv3.OpDelete(other)}, nil)
	case swap:
		compare := clientv3.Compare(clientv3.Value(key), "=", o.expect.value())
		if o.expect == 0 {
			compare = clientv3.Compare(clientv3.ModRevision(key), "=", 0)
		}
		return clientv3.OpTxn([]clientv3.Cmp{compare}, []clientv3.Op{set}, []clientv3.Op{get})
	}
	return set
}

// settle notes the outcome, and returns an error that no fault explains.
func (o *operation) settle(reply clientv3.OpResponse, err error) error {
	var found *pb.RangeResponse
	switch {
	case err == nil && o.verb == read:
		o.outcome, found = done, (*pb.RangeResponse)(reply.Get())
	case err == nil && o.verb == swap && !reply.Txn().Succeeded:
		o.outcome, found = missed, reply.Txn().Responses[0].GetResponseRange()
	case err == nil:
		o.outcome = done
	case etcdtest.IsRefusal(err):
		o.outcome = refused
	case passing(err):
		o.outcome = unknown
	default:
		return err
	}
	for _, kv := range found.GetKvs() {
		o.saw[kv.Key[len(kv.Key)-1]-'0'] = stampOf(kv.Value)
	}
	return nil
}

// passing reports whether err is a time-out or an outage.
func passing(err error) bool {
	code := status.Code(err)
	if etcd, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = etcd.Code()
	}
	// etcd's raft layer reports an expired deadline under the code Unknown, and
	// also a write that it drops while the leader changes.
	return code == codes.Unavailable || code == codes.DeadlineExceeded || errors.Is(err, context.Canceled) ||
		strings.HasSuffix(err.Error(), context.DeadlineExceeded.Error()) || strings.HasSuffix(err.Error(), "raft proposal dropped")
}
