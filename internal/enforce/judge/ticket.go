package judge

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

type phase uint8

const (
	arriving  phase = iota
	inFlight        // admitted
	doubtful        // etcd may yet apply it, or may have
	committed       // the ledger has yet to reach it
	released
)

// Ticket is one write's way through the judge, from its arrival to the end of
// its hold.
type Ticket struct {
	// Then and Else are the verdict on the write's branches: nil for one that may
	// run, or else a *Refusal or an *Unavailable.
	Then, Else error
	// Unchecked says that when_stale let the write through unjudged, or turned it away.
	Unchecked bool
	// Paced names the groups in which the brake made the write take its turn.
	Paced []string
	// Authorized says that the caller may make this write, as far as etcd cares.
	Authorized bool
	// Until is when a ticket that needs its Turn is decided again, unless it is zero.
	Until time.Time

	seq      uint64
	branches [2]branch // once admitted, only those that may run
	phase    phase
	blocking bool
	from     accounting.Client

	// While it is arriving.
	read     uint64    // the ledger has caught up for it on reaching this read of the head
	deadline time.Time // zero until it first waits
	late     bool      // the deadline has passed
	shrinks  bool      // all its puts did, when it arrived
	queues   []*account
	wanted   claim // by the Decide that is running

	claim     claim
	followers []*Ticket // that wait behind it

	// Once it is admitted.
	fresh    bool      // the ledger was
	applied  bool      // etcd has said that it applied the write
	revision int64     // when committed: the ledger must reach this
	over     time.Time // a head that is read after this moment covers the write
}

// NewTicket reads op, and may reorder its guards. It does not touch a judge. The
// error is ErrReservedKey or ErrTooManyOps.
func NewTicket(op *Op) (*Ticket, error) {
	t := &Ticket{blocking: op.Blocking, from: op.From}
	t.branches[0].ticket, t.branches[1].ticket = t, t
	then, allowed := op.Then, MaxOps
	if op.Kind != Txn {
		then = []Op{*op}
	}
	if err := t.branches[0].read(then, op.Guards, &allowed); err != nil {
		return nil, err
	}
	return t, t.branches[1].read(op.Else, nil, &allowed)
}

// Empty reports whether no branch that may run puts a key.
func (t *Ticket) Empty() bool { return len(t.branches[0].puts)+len(t.branches[1].puts) == 0 }

// puts yields the puts of both branches.
func (t *Ticket) puts(yield func(*put) bool) {
	for i := range t.branches {
		for _, p := range t.branches[i].puts {
			if !yield(p) {
				return
			}
		}
	}
}
