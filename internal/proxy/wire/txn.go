package wire

import (
	"cmp"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/protowalk"
)

// Txn reads a TxnRequest in which at most maxDepth Txns, itself included, nest. A
// compare of a range becomes a Range at the end of the Then.
func Txn(msg []byte, maxDepth int) (enforce.Op, error) {
	p := txnParser{maxDepth: maxDepth}
	return p.txn(msg, 1)
}

// TxnOps counts the operations that Txn would keep, or a few more, and keeps none.
func TxnOps(msg []byte, maxDepth int) (ops int) {
	const nested = 4    // a field of RequestOp
	var malformed error // which Txn will find
	for f := range protowalk.Fields(msg, &malformed) {
		if ops++; f.Number == 1 || maxDepth <= 1 {
			continue
		}
		for request := range protowalk.Fields(f.Bytes, &malformed) {
			if request.Number == nested {
				ops += TxnOps(request.Bytes, maxDepth-1)
			}
		}
	}
	return min(ops, enforce.MaxOps)
}

type txnParser struct {
	maxDepth int
	ops      int
}

func (p *txnParser) txn(msg []byte, depth int) (txn enforce.Op, err error) {
	if txn.Kind = enforce.Txn; depth > p.maxDepth {
		return txn, fmt.Errorf("the Txn nests deeper than %d (limits.max_txn_depth)", p.maxDepth)
	}
	var compares bool
	var ranges []enforce.Op
	f := fields{shape: txnShape, rest: msg}
	for err == nil && f.next() {
		// Two bytes encode an operation, so the size limit alone does not bound memory.
		if p.ops++; p.ops > enforce.MaxOps {
			return txn, fmt.Errorf("the Txn has more than %d compares and operations", enforce.MaxOps)
		}
		switch f.number {
		case 1:
			var c compare
			if err, compares = c.read(f.bytes), true; len(c.end) > 0 { // etcd reads all the values
				ranges = append(ranges, enforce.Op{Kind: enforce.Range, Key: c.Key, End: c.end, Returns: true})
			} else if depth == 1 && c.result == pb.Compare_EQUAL && c.target == pb.Compare_MOD {
				txn.Guards = append(txn.Guards, c.Guard)
			}
		case 2:
			txn.Then, err = p.appendOp(txn.Then, f.bytes, depth)
		case 3:
			txn.Else, err = p.appendOp(txn.Else, f.bytes, depth)
		}
	}
	if txn.Then = append(txn.Then, ranges...); depth == 1 && !compares {
		txn.Else = nil // it cannot run
	}
	return txn, cmp.Or(err, f.err)
}

// compare is a Compare.
type compare struct {
	enforce.Guard
	end    []byte
	result pb.Compare_CompareResult
	target pb.Compare_CompareTarget
}

func (c *compare) read(msg []byte) error {
	f := fields{shape: compareShape, rest: msg}
	for f.next() {
		switch f.number {
		case 1:
			c.result = pb.Compare_CompareResult(f.varint)
		case 2:
			c.target = pb.Compare_CompareTarget(f.varint)
		case 3:
			c.Key = f.bytes
		case 6:
			c.ModRevision = int64(f.varint)
		case 64:
			c.end = f.bytes
		default: // another member of the oneof, which etcd takes for revision 0
			c.ModRevision = 0
		}
	}
	return f.err
}

// appendOp reads a RequestOp.
func (p *txnParser) appendOp(ops []enforce.Op, msg []byte, depth int) (_ []enforce.Op, err error) {
	f := fields{shape: opShape, rest: msg}
	if !f.next() {
		return ops, f.err
	}
	kind, body := f.number, f.bytes
	if f.next() {
		return ops, errors.New("RequestOp holds more than one request")
	}
	var op enforce.Op
	switch kind {
	case 1:
		op, err = Range(body)
	case 2:
		op, err = Put(body)
	case 3:
		op, err = Delete(body)
	case 4:
		op, err = p.txn(body, depth+1)
	}
	return append(ops, op), cmp.Or(f.err, err)
}
