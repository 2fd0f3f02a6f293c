package judge

import (
	"errors"
	"fmt"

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

// The operations that matter to a quota. Reads are left out.
const (
	Put OpKind = iota
	Delete
	Nested
)

// Op is one operation of a write.
type Op struct {
	Kind       OpKind
	Key        []byte
	End        []byte // of a Delete: empty for one key, "\x00" for all from Key on
	Value      []byte
	KeepValue  bool // etcd's ignore_value
	Leased     bool // the key gets a lease; not so with ignore_lease, since the ledger does not know who has one
	AnySuffix  bool // etcd appends a lease id of its own choice to Key
	Then, Else []Op // of a Nested
}

// Guard is a top-level compare that holds only if Key was last written at
// ModRevision, or is absent and that is 0.
type Guard struct {
	Key         []byte
	ModRevision int64
}

// Write is a request that can put keys. A plain Put has one Op in Then.
type Write struct {
	Then, Else []Op
	Guards     []Guard

	// Blocking marks a call that may answer hours after it wrote. Its hold
	// ends when the watch shows the key, or after Grace.
	Blocking bool
}
