package proxy

import (
	"sync/atomic"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

const (
	bulkBytes  = 64 << 10
	bulkMemory = time.Second
)

// bulk picks the calls that go to etcd as upstream.Bulk.
//
// A list's size is always looked up in the ledger. Doing so for every read of one
// key would put them all through the judge's lock, and one large value holds
// nobody up for long. So those are looked up only while large replies are passing.
type bulk struct{ last atomic.Pointer[time.Time] }

func (b *bulk) takes(e *enforce.Enforcer, op *enforce.Op) bool {
	last := b.last.Load()
	return e.Moves(op, bulkBytes, last != nil && time.Since(*last) < bulkMemory)
}

func (b *bulk) saw(replyBytes int) {
	if replyBytes >= bulkBytes {
		b.last.Store(new(time.Now()))
	}
}
