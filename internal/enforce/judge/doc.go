// Package judge decides about every write. It is a state machine with no lock,
// clock, goroutine or I/O: its caller tells it what happened, and carries out
// what it asks for. Package enforce is that caller.
//
//	It is told of      through
//	the time           SetTime, Tick
//	a write            Submit, then Decide until nothing more is needed
//	a call for seats   Enter, Leave
//	an outcome         Committed, Ended, Unknown, Release, Deleted
//	a revision         Apply, EndRevision, Replace, AskingHead, Head
//	etcd's size        WantsSample, Sampled
//	the watch          Following, Interrupted
//	a policy           SetPolicy, SetReplicas, SetStalePolicy
//
// After each of these, Ready says which waiting writes to decide again.
//
// A Put passes through these types, in this order:
//
//	Op       the request, reduced to its puts, deletes, ranges and mod_revision compares
//	Ticket   the write from arrival to release; it carries the verdict
//	branch   the Then or the Else of the write; a Put has only a Then
//	put      one key's part in a branch
//	heldKey  a key that some ticket puts: its size in the ledger, and its charge
//	account  a group: its limits, its charge, and the writes that wait in it
//	demand   what one branch asks of one account
//	limit    one check of a rule: bytes, keys, write rate, a replica's share
//
// Submit points each put at its heldKey, and that at the account of each of the
// key's groups. Decide works out a demand for each hard account, puts it before
// each limit, and then asks the brake. If a limit cannot admit the write yet, Decide
// says what it needs, and the caller meets that need and asks again. The hold of
// an admitted write ends once Apply has brought the ledger to its reply's revision,
// or at once if nothing was written. If the outcome is unknown, the hold lasts a
// grace period, and then until the ledger has caught up.
//
// Each hard mechanism is argued where it is built: the charge in charge.go,
// refusing in space.go, credit in credit.go, the floor in floor.go, and a
// ledger that cannot be believed in freshness.go, stale.go and estimate.go. The
// brake is a package of its own.
package judge
