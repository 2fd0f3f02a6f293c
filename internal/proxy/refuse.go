package proxy

import (
	"bytes"
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// defaultMaxTxnOps is etcd's --max-txn-ops unless its operator changed it.
const defaultMaxTxnOps = 128

// withholdRefused handles a write with a refused branch. It returns the answer
// for the client, or nil after changing the request into one that etcd may run:
// only etcd can tell atomically which branch its compares choose.
func (w *write) withholdRefused(ctx context.Context) error {
	request, err := w.asTxn()
	if err != nil {
		return err
	}
	for _, branch := range [][]*pb.RequestOp{request.Success, request.Failure} {
		// etcd rejects a Txn whole if either branch is invalid. Replacing that
		// branch must not let the other one run, or hide etcd's error.
		if mayBeInvalid(branch) {
			if err := w.probe(ctx, branch); err != nil {
				return err
			}
		}
	}
	if len(request.Compare) == 0 {
		return w.refuse(w.ticket.Then)
	}

	// An empty branch could make the Txn serializable, and its compares stale.
	read := []*pb.RequestOp{rangeOp(&pb.RangeRequest{Key: request.Compare[0].Key, CountOnly: true})}
	if w.ticket.Then != nil {
		request.Success = read
	}
	if w.ticket.Else != nil {
		request.Failure = read
	}
	if w.method.kind == proclaim {
		reply, err := w.ask(ctx, request)
		if err != nil {
			return err
		}
		if !reply.Succeeded {
			return status.Error(codes.Unknown, concurrency.ErrElectionNotLeader.Error())
		}
		return w.refuse(w.ticket.Then)
	}
	if err := w.request.encode(request); err != nil {
		return status.Errorf(codes.Internal, "quotaproxy: cannot encode the Txn: %v", err)
	}
	return nil
}

// asTxn decodes the write as the Txn that needs the same rights and, for a
// Proclaim, makes the same compare.
func (w *write) asTxn() (*pb.TxnRequest, error) {
	request := &pb.TxnRequest{}
	var err error
	switch w.method.kind {
	case put:
		p := &pb.PutRequest{}
		err = w.request.decode(p)
		request.Success = []*pb.RequestOp{putOp(p)}
	case lock, campaign:
		key := bytes.Clone(w.op.Key)
		if w.op.AnySuffix {
			key = append(key, '0')
		}
		request.Success = []*pb.RequestOp{putOp(&pb.PutRequest{Key: key}), rangeOp(&pb.RangeRequest{Key: key})}
	case proclaim:
		p := &v3electionpb.ProclaimRequest{}
		err = w.request.decode(p)
		key := p.GetLeader().GetKey()
		request.Compare = []*pb.Compare{{
			Key: key, Target: pb.Compare_CREATE,
			TargetUnion: &pb.Compare_CreateRevision{CreateRevision: p.GetLeader().GetRev()},
		}}
		request.Success = []*pb.RequestOp{putOp(&pb.PutRequest{Key: key, Lease: p.GetLeader().GetLease()})}
	default:
		err = w.request.decode(request)
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "quotaproxy: request not forwarded: %v", err)
	}
	return request, nil
}

func putOp(r *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}}
}

func rangeOp(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

// mayBeInvalid is true of every branch that etcd rejects on sight, and of a few
// that it accepts, such as one key put by both sides of a nested Txn. A probe
// then gets etcd's own judgement.
func mayBeInvalid(branch []*pb.RequestOp) bool {
	var found branchKeys
	if !found.collect(branch, defaultMaxTxnOps-len(branch)) {
		return true
	}
	count := len(found.puts)
	slices.SortFunc(found.puts, bytes.Compare)
	puts := slices.CompactFunc(found.puts, bytes.Equal)
	return len(puts) < count || slices.ContainsFunc(found.deletes, func(d *pb.DeleteRangeRequest) bool {
		i, same := slices.BinarySearchFunc(puts, d.Key, bytes.Compare)
		return same || i < len(puts) && (bytes.Compare(puts[i], d.RangeEnd) < 0 || string(d.RangeEnd) == "\x00")
	})
}

type branchKeys struct {
	puts    [][]byte
	deletes []*pb.DeleteRangeRequest
}

// collect gathers what ops write, and reports whether each is valid by itself.
// room is what they leave of etcd's allowance of operations.
func (b *branchKeys) collect(ops []*pb.RequestOp, room int) bool {
	valid := room >= 0
	for i := 0; valid && i < len(ops); i++ {
		switch op := ops[i].Request.(type) {
		case *pb.RequestOp_RequestRange:
			r := op.RequestRange
			valid = len(r.Key) > 0 && pb.RangeRequest_SortOrder_name[int32(r.SortOrder)] != "" &&
				pb.RangeRequest_SortTarget_name[int32(r.SortTarget)] != ""
		case *pb.RequestOp_RequestPut:
			p := op.RequestPut
			valid = len(p.Key) > 0 && (!p.IgnoreValue || len(p.Value) == 0) && (!p.IgnoreLease || p.Lease == 0)
			b.puts = append(b.puts, p.Key)
		case *pb.RequestOp_RequestDeleteRange:
			valid = len(op.RequestDeleteRange.Key) > 0
			b.deletes = append(b.deletes, op.RequestDeleteRange)
		case *pb.RequestOp_RequestTxn:
			t := op.RequestTxn
			left := room - max(len(t.Compare), len(t.Success), len(t.Failure))
			valid = !slices.ContainsFunc(t.Compare, func(c *pb.Compare) bool { return len(c.Key) == 0 }) &&
				b.collect(t.Success, left) && b.collect(t.Failure, left)
		default:
			valid = false
		}
	}
	return valid
}
