package wire

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/protowalk"
)

// The readers in this file are lenient. What they find decides only when a call
// is forwarded, and etcd rejects a request that is malformed.

// RangeAccess reads a RangeRequest.
func RangeAccess(msg []byte) enforce.Access {
	a := enforce.Access{Returns: true}
	var malformed error
	var readsAll, byValue bool
	for f := range protowalk.Fields(msg, &malformed) {
		switch f.Number {
		case 1:
			a.Key = f.Bytes
		case 2:
			a.End = f.Bytes
		case 3:
			a.Limit = int64(f.Varint)
		case 8:
			a.KeysOnly = f.Varint != 0
		case 9:
			a.Returns = f.Varint == 0 // count_only
		case 5, 6, 10, 11, 12, 13: // etcd may read the whole range to sort or filter it
			byValue = byValue || f.Number == 6 && f.Varint == uint64(pb.RangeRequest_VALUE)
			readsAll = readsAll || f.Varint != 0
		}
	}
	if readsAll {
		a.Limit, a.KeysOnly = 0, a.KeysOnly && !byValue
	}
	return a
}

// PutAccess reads a PutRequest.
func PutAccess(msg []byte) enforce.Access {
	a := enforce.Access{Writes: true, Sent: int64(len(msg))}
	var malformed error
	for f := range protowalk.Fields(msg, &malformed) {
		switch f.Number {
		case 1:
			a.Key = f.Bytes
		case 4, 5: // prev_kv and ignore_value both move the stored value
			a.Returns = a.Returns || f.Varint != 0
		}
	}
	return a
}

// DeleteAccess reads a DeleteRangeRequest.
func DeleteAccess(msg []byte) enforce.Access {
	a := enforce.Access{Writes: true}
	var malformed error
	for f := range protowalk.Fields(msg, &malformed) {
		switch f.Number {
		case 1:
			a.Key = f.Bytes
		case 2:
			a.End = f.Bytes
		case 3:
			a.Returns = f.Varint != 0 // prev_kv
		}
	}
	return a
}

// TxnAccesses reads a TxnRequest that Txn has accepted, which bounds its depth.
func TxnAccesses(msg []byte) []enforce.Access { return appendTxn(nil, msg, false, true) }

func appendTxn(all []enforce.Access, msg []byte, inElse, top bool) []enforce.Access {
	var malformed error
	for f := range protowalk.Fields(msg, &malformed) {
		if f.Number == 1 {
			all = appendCompare(all, f.Bytes)
			continue
		}
		inElse := inElse || top && f.Number == 3
		for op := range protowalk.Fields(f.Bytes, &malformed) {
			var a enforce.Access
			switch op.Number {
			case 1:
				a = RangeAccess(op.Bytes)
			case 2:
				a = PutAccess(op.Bytes)
			case 3:
				a = DeleteAccess(op.Bytes)
			case 4:
				all = appendTxn(all, op.Bytes, inElse, false)
				continue
			}
			if a.Else = inElse; f.Number <= 3 && len(a.Key) > 0 {
				all = append(all, a)
			}
		}
	}
	return all
}

// appendCompare adds a compare of a range, for which etcd reads all its values.
func appendCompare(all []enforce.Access, msg []byte) []enforce.Access {
	a := enforce.Access{Returns: true}
	var malformed error
	for f := range protowalk.Fields(msg, &malformed) {
		switch f.Number {
		case 3:
			a.Key = f.Bytes
		case 64:
			a.End = f.Bytes
		}
	}
	if len(a.End) == 0 {
		return all
	}
	return append(all, a)
}
