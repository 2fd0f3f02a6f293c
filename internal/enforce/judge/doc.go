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
// Each hard mechanism is argued where it is built: the charge in charge.go,
// refusing in space.go, credit in credit.go, the floor in floor.go, and a
// ledger that cannot be believed in freshness.go, stale.go and estimate.go. The
// brake is a package of its own.
package judge
