package main

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	smallValue = 256
	largeValue = 4 << 10

	fullNamespace = "full"
)

// objects is a set of Kubernetes objects in one etcd.
type objects struct {
	resource   string
	namespaces int
	revisions  []int64 // of each object, which one client at a time may update
}

func (o *objects) key(i int) []byte {
	return fmt.Appendf(nil, "/registry/%s/ns-%05d/object-%07d", o.resource, i%o.namespaces, i)
}

// createObjects writes straight to etcd.
func (l *lab) createObjects(e *etcd, resource string, count, namespaces, size int) (*objects, error) {
	o := &objects{resource: resource, namespaces: namespaces, revisions: make([]int64, count)}
	value, batch := objectValue(size), max(1, min(128, 1<<20/size))
	group, ctx := errgroup.WithContext(l.ctx)
	group.SetLimit(4)
	for first := 0; first < count && ctx.Err() == nil; first += batch {
		group.Go(func() error {
			revisions := o.revisions[first:min(first+batch, count)]
			txn := &pb.TxnRequest{}
			for i := range revisions {
				txn.Success = append(txn.Success, putOp(o.key(first+i), value))
			}
			reply, err := e.kv.Txn(ctx, txn)
			for i := range revisions {
				revisions[i] = reply.GetHeader().GetRevision()
			}
			return err
		})
	}
	return o, errors.Join(group.Wait(), l.ctx.Err())
}

// objectValue returns size bytes in the envelope in which Kubernetes stores protobuf.
func objectValue(size int) []byte {
	field := func(to []byte, number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), content)
	}
	metadata := field(field(nil, 1, []byte("object-0000000")), 3, []byte("ns-00000"))
	header := field([]byte("k8s\x00"), 1, field(field(nil, 1, []byte("v1")), 2, []byte("ConfigMap")))
	build := func(padding int) []byte {
		return field(header, 2, field(field(nil, 1, metadata), 2, make([]byte, padding)))
	}
	return build(2*size - len(build(size)))
}

func putOp(key, value []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: value}}}
}

// save is the Txn with which kube-apiserver writes: a create if revision is 0.
func save(ctx context.Context, kv pb.KVClient, key, value []byte, revision int64) (int64, error) {
	txn := &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}},
		Success: []*pb.RequestOp{putOp(key, value)},
	}
	if revision != 0 {
		txn.Failure = []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key}}}}
	}
	reply, err := kv.Txn(ctx, txn)
	if err == nil && !reply.Succeeded {
		err = fmt.Errorf("%s was not at revision %d", key, revision)
	}
	return reply.GetHeader().GetRevision(), err
}
