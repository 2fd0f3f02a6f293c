package enforce

import (
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
)

// Callers use the judge's words for a request and its verdict as they are.

type (
	// Op is a request that reads or writes keys, or one operation inside a Txn.
	Op = judge.Op
	// Client is who sent an Op.
	Client = accounting.Client
	// Identity is what a Client is made from.
	Identity = accounting.Identity
	// Guard is a compare that ties a put to one version.
	Guard = judge.Guard
	// Seating is the state of a group's seats.
	Seating = judge.Seating
	// Visit is a call's part in one group.
	Visit = judge.Visit
	// Refusal is a write that does not fit a group.
	Refusal = judge.Refusal
	// Unavailable is a write that could not be judged in time.
	Unavailable = judge.Unavailable
	// StalePolicy says what happens to growth while the ledger is stale.
	StalePolicy = judge.StalePolicy
)

// The values of when_stale.
const (
	Estimate = judge.Estimate
	Allow    = judge.Allow
	Reject   = judge.Reject
)

// The kinds of Op, and how many one request may have.
const (
	Put    = judge.Put
	Delete = judge.Delete
	Range  = judge.Range
	Txn    = judge.Txn
	MaxOps = judge.MaxOps
)

// Errors that refuse a write whatever its size.
var (
	ErrReservedKey = judge.ErrReservedKey
	ErrTooManyOps  = judge.ErrTooManyOps
)
