// Package wire reads the requests that can put keys, and the replies to them,
// straight from their protobuf encoding, without copying keys or values.
//
// The proxy forwards the client's own bytes, so it must read them as etcd will.
// etcd changed its protobuf library in 3.7, and an encoding is ambiguous when
// the two libraries disagree on it: a message field sent twice (replaced or
// merged), a field number above the valid range (truncated or rejected), a wrong
// wire type (rejected or skipped), a group. All of these are errors here. No
// protobuf library emits them. A scalar sent twice and an unknown field read
// alike in every version, and pass.
package wire

import (
	"errors"
	"fmt"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// Request is what a call may write. It aliases the encoded message.
type Request struct {
	enforce.Write
	Compares           int  // at the top level
	ThenPuts, ElsePuts bool // whether the branch holds a put, at any depth
}

// Put reads a PutRequest.
func Put(msg []byte) (Request, error) {
	op, err := putOp(msg)
	return single(op), err
}

// Txn reads a TxnRequest in which at most maxDepth Txns, itself included, nest.
func Txn(msg []byte, maxDepth int) (Request, error) {
	p := txnParser{maxDepth: maxDepth}
	return p.txn(msg, 1)
}

// Lock reads a LockRequest.
func Lock(msg []byte) (Request, error) { return waiter(lockShape, msg) }

// Campaign reads a CampaignRequest.
func Campaign(msg []byte) (Request, error) { return waiter(campaignShape, msg) }

// Proclaim reads a ProclaimRequest. One that names no leader writes nothing.
// Here and for Lock and Campaign, etcd grants a lease if the request names none.
func Proclaim(msg []byte) (Request, error) {
	op, named := enforce.Op{Kind: enforce.Put, Leased: true}, false
	f := fields{shape: proclaimShape, rest: msg}
	for f.next() {
		if f.number == 2 {
			op.Value = f.bytes
			continue
		}
		if named {
			return Request{}, errors.New("ProclaimRequest names its leader twice")
		}
		named = true
		leader := fields{shape: leaderShape, rest: f.bytes}
		for leader.next() {
			if leader.number == 2 {
				op.Key = leader.bytes
			}
		}
		if leader.err != nil {
			return Request{}, leader.err
		}
	}
	if f.err != nil || !named {
		return Request{}, f.err
	}
	return single(op), nil
}

func single(put enforce.Op) Request {
	return Request{Write: enforce.Write{Then: []enforce.Op{put}}, ThenPuts: true}
}

// waiter reads a call that queues under the key name/hex(lease).
func waiter(s *shape, msg []byte) (Request, error) {
	var (
		name  []byte
		lease int64
	)
	op := enforce.Op{Kind: enforce.Put, Leased: true}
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
	r := single(op)
	r.Blocking = true
	return r, f.err
}

func putOp(msg []byte) (enforce.Op, error) {
	op := enforce.Op{Kind: enforce.Put}
	f := fields{shape: putShape, rest: msg}
	for f.next() {
		switch f.number {
		case 1:
			op.Key = f.bytes
		case 2:
			op.Value = f.bytes
		case 3:
			op.Leased = f.varint != 0
		case 5:
			op.KeepValue = f.varint != 0
		}
	}
	return op, f.err
}

// span reads the key and range_end of a delete or a range.
func span(s *shape, msg []byte) (key, end []byte, err error) {
	f := fields{shape: s, rest: msg}
	for f.next() {
		switch f.number {
		case 1:
			key = f.bytes
		case 2:
			end = f.bytes
		}
	}
	if len(end) == 0 {
		end = nil
	}
	return key, end, f.err
}

// guard reads a Compare, and reports whether it is mod(key) == N.
func guard(msg []byte) (g enforce.Guard, ok bool, err error) {
	var (
		result pb.Compare_CompareResult
		target pb.Compare_CompareTarget
		ranged bool
	)
	f := fields{shape: compareShape, rest: msg}
	for f.next() {
		switch f.number {
		case 1:
			result = pb.Compare_CompareResult(f.varint)
		case 2:
			target = pb.Compare_CompareTarget(f.varint)
		case 3:
			g.Key = f.bytes
		case 6:
			g.ModRevision = int64(f.varint)
		case 64:
			ranged = len(f.bytes) > 0
		default: // another member of the oneof, which etcd takes for revision 0
			g.ModRevision = 0
		}
	}
	return g, result == pb.Compare_EQUAL && target == pb.Compare_MOD && !ranged, f.err
}

type txnParser struct {
	maxDepth int
	ops      int
}

func (p *txnParser) txn(msg []byte, depth int) (r Request, err error) {
	if depth > p.maxDepth {
		return r, fmt.Errorf("the Txn nests deeper than %d (limits.max_txn_depth)", p.maxDepth)
	}
	f := fields{shape: txnShape, rest: msg}
	for err == nil && f.next() {
		// Two bytes encode an operation, so the size limit alone does not bound memory.
		if p.ops++; p.ops > enforce.MaxOps {
			return r, fmt.Errorf("the Txn has more than %d compares and operations", enforce.MaxOps)
		}
		var puts bool
		switch f.number {
		case 1:
			var (
				g  enforce.Guard
				ok bool
			)
			if g, ok, err = guard(f.bytes); ok && depth == 1 {
				r.Guards = append(r.Guards, g)
			}
			r.Compares++
		case 2:
			r.Then, puts, err = p.appendOp(r.Then, f.bytes, depth)
			r.ThenPuts = r.ThenPuts || puts
		case 3:
			r.Else, puts, err = p.appendOp(r.Else, f.bytes, depth)
			r.ElsePuts = r.ElsePuts || puts
		}
	}
	return r, errors.Join(err, f.err)
}

// appendOp reads a RequestOp. Ranges are checked and left out.
func (p *txnParser) appendOp(ops []enforce.Op, msg []byte, depth int) (_ []enforce.Op, puts bool, err error) {
	f := fields{shape: opShape, rest: msg}
	if !f.next() {
		return ops, false, f.err
	}
	kind, body := f.number, f.bytes
	if f.next() {
		return ops, false, errors.New("RequestOp holds more than one request")
	}
	if f.err != nil {
		return ops, false, f.err
	}
	var op enforce.Op
	switch kind {
	case 1:
		_, _, err = span(rangeShape, body)
		return ops, false, err
	case 2:
		op, err = putOp(body)
		puts = true
	case 3:
		op.Kind = enforce.Delete
		op.Key, op.End, err = span(deleteShape, body)
	case 4:
		var nested Request
		nested, err = p.txn(body, depth+1)
		op = enforce.Op{Kind: enforce.Nested, Then: nested.Then, Else: nested.Else}
		puts = nested.ThenPuts || nested.ElsePuts
	}
	return append(ops, op), puts, err
}
