// Package wire reads the requests for keys, and the replies to writes,
// straight from their protobuf encoding, without copying keys or values.
//
// The proxy forwards the client's own bytes, so it must read them as etcd will.
// etcd changed its protobuf library in 3.7, and an encoding is ambiguous when
// the two libraries disagree on it: a message field sent twice (replaced or
// merged), a field number above the valid range (truncated or rejected), a wrong
// wire type (rejected or skipped), a group. All of these are errors here. No
// protobuf library emits them. A scalar sent twice and an unknown field read
// alike in every version, and pass.
//
// An Op that is returned aliases the message.
package wire

import (
	"errors"
	"slices"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// Put reads a PutRequest.
func Put(msg []byte) (enforce.Op, error) {
	op := enforce.Op{Kind: enforce.Put}
	var previous bool
	f := fields{shape: putShape, rest: msg}
	for f.next() {
		switch f.number {
		case 1:
			op.Key = f.bytes
		case 2:
			op.Value = f.bytes
		case 3:
			op.Leased = f.varint != 0
		case 4:
			previous = f.varint != 0
		case 5:
			op.KeepValue = f.varint != 0
		}
	}
	op.Returns = previous || op.KeepValue // both move the stored value
	return op, f.err
}

// Delete reads a DeleteRangeRequest.
func Delete(msg []byte) (enforce.Op, error) {
	op := enforce.Op{Kind: enforce.Delete}
	f := fields{shape: deleteShape, rest: msg}
	for f.next() {
		switch f.number {
		case 1:
			op.Key = f.bytes
		case 2:
			op.End = f.bytes
		case 3:
			op.Returns = f.varint != 0 // prev_kv
		}
	}
	return op, f.err
}

// Range reads a RangeRequest.
func Range(msg []byte) (enforce.Op, error) {
	op := enforce.Op{Kind: enforce.Range}
	var varints [14]uint64 // by field number
	f := fields{shape: rangeShape, rest: msg}
	for f.next() {
		switch f.number {
		case 1:
			op.Key = f.bytes
		case 2:
			op.End = f.bytes
		default:
			varints[f.number] = f.varint
		}
	}
	const limit, revision, sortOrder, sortTarget, keysOnly, countOnly, filters = 3, 4, 5, 6, 8, 9, 10
	op.Revision = int64(varints[revision])
	order, target := pb.RangeRequest_SortOrder(varints[sortOrder]), pb.RangeRequest_SortTarget(varints[sortTarget])
	op.Returns, op.KeysOnly = varints[countOnly] == 0, varints[keysOnly] != 0 && target != pb.RangeRequest_VALUE
	// To sort or filter a range, etcd may read all of it.
	if order == pb.RangeRequest_NONE && target == pb.RangeRequest_KEY && slices.Max(varints[filters:]) == 0 {
		op.Limit = int64(varints[limit])
	}
	return op, f.err
}

// Lock reads a LockRequest.
func Lock(msg []byte) (enforce.Op, error) { return waiter(lockShape, msg) }

// Campaign reads a CampaignRequest.
func Campaign(msg []byte) (enforce.Op, error) { return waiter(campaignShape, msg) }

// Proclaim reads a ProclaimRequest. One that names no leader is an empty Txn.
// Here and for Lock and Campaign, etcd grants a lease if the request names none.
func Proclaim(msg []byte) (enforce.Op, error) {
	op, named := enforce.Op{Kind: enforce.Put, Leased: true}, false
	f := fields{shape: proclaimShape, rest: msg}
	for f.next() {
		if f.number == 2 {
			op.Value = f.bytes
			continue
		}
		if named {
			return op, errors.New("ProclaimRequest names its leader twice")
		}
		named = true
		leader := fields{shape: leaderShape, rest: f.bytes}
		for leader.next() {
			if leader.number == 2 {
				op.Key = leader.bytes
			}
		}
		if leader.err != nil {
			return op, leader.err
		}
	}
	if !named {
		op = enforce.Op{Kind: enforce.Txn}
	}
	return op, f.err
}

// waiter reads a call that queues under the key name/hex(lease).
func waiter(s *shape, msg []byte) (enforce.Op, error) {
	var (
		name  []byte
		lease int64
	)
	op := enforce.Op{Kind: enforce.Put, Leased: true, Blocking: true}
	f := fields{shape: s, rest: msg}
	for f.next() {
		switch f.number {
		case 1:
			name = f.bytes
		case 2:
			lease = int64(f.varint)
		case 3:
			op.Value = f.bytes
		}
	}
	op.Key = append(name[:len(name):len(name)], '/')
	if op.AnySuffix = lease == 0; !op.AnySuffix {
		op.Key = strconv.AppendInt(op.Key, lease, 16)
	}
	return op, f.err
}
