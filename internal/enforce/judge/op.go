package judge

import (
	"errors"
	"fmt"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// MaxOps bounds the operations in one write, and so the time that others wait while it is judged.
const MaxOps = 1 << 16

// Errors that refuse a write whatever its size.
var (
	ErrReservedKey = errors.New("quotaproxy: keys under " + keyspace.ReservedPrefix +
		" hold the proxy's own rules; change them with `quotaproxy quota`, pointed at etcd itself")
	ErrTooManyOps = fmt.Errorf("quotaproxy: a transaction may hold at most %d operations", MaxOps)
)

// OpKind says what an Op does.
type OpKind uint8

// The kinds. A Lock, Campaign or Proclaim is a Put.
const (
	Put OpKind = iota
	Delete
	Range
	Txn
)

// Op is a request that reads or writes keys, or one operation inside a Txn.
type Op struct {
	Key   []byte
	End   []byte // of a Delete or Range: empty for one key, "\x00" for all from Key on
	Value []byte
	Kind  OpKind

	KeepValue bool // etcd's ignore_value
	Leased    bool // the key gets a lease; not so with ignore_lease, since the ledger does not know who has one
	AnySuffix bool // etcd appends a lease id of its own choice to Key
	// Blocking marks a request that may answer hours after it wrote. Its hold
	// ends when the watch shows the key, or after Grace.
	Blocking bool

	Returns  bool  // etcd reads the stored keys for it,
	KeysOnly bool  // perhaps without values,
	Limit    int64 // and at most so many, unless this is 0
	Revision int64 // at which a Range reads, or 0 for the head

	Size int64             // of a whole request, as it is sent to etcd
	From accounting.Client // who sent that

	Guards     []Guard // of the outermost Txn
	Then, Else []Op
}

// Guard is a compare that holds only if Key was last written at ModRevision, or
// is absent and that is 0.
type Guard struct {
	Key         []byte
	ModRevision int64
}

// Leaves yields all that op may do, Txns aside, with the outermost branch that
// each lies in: 0 for the Then, and 1 for the Else.
func (op *Op) Leaves(yield func(leaf *Op, branch int) bool) {
	if op.Kind != Txn {
		yield(op, 0)
	} else if yieldLeaves(op.Then, 0, yield) {
		yieldLeaves(op.Else, 1, yield)
	}
}

func yieldLeaves(ops []Op, branch int, yield func(*Op, int) bool) (more bool) {
	more = true
	for i := 0; more && i < len(ops); i++ {
		if op := &ops[i]; op.Kind == Txn {
			more = yieldLeaves(op.Then, branch, yield) && yieldLeaves(op.Else, branch, yield)
		} else {
			more = yield(op, branch)
		}
	}
	return more
}

// Puts reports whether the Then and the Else hold a put, at any depth.
func (op *Op) Puts() (puts [2]bool) {
	for leaf, branch := range op.Leaves {
		puts[branch] = puts[branch] || leaf.Kind == Put
	}
	return puts
}

// Writes reports whether op has a put or a delete, and so goes through raft.
func (op *Op) Writes() bool {
	for leaf := range op.Leaves {
		if leaf.Kind != Range {
			return true
		}
	}
	return false
}

// Lists reports whether op's reply may hold more than one key.
func (op *Op) Lists() bool {
	var returns [2]bool
	for leaf, branch := range op.Leaves {
		if leaf.Returns && (returns[branch] || len(leaf.End) > 0) {
			return true
		}
		returns[branch] = returns[branch] || leaf.Returns
	}
	return false
}

// Sent returns the bytes that a leaf takes to etcd.
func (op *Op) Sent() int64 { return int64(len(op.Key) + len(op.Value)) }
