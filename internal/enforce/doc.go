// Package enforce drives the judge, which makes every decision. It owns the one
// lock, the timers and the waits, fetches what the judge asks for, and passes
// what happened on to package activity. It knows nothing of gRPC: a Write comes
// in, a Ticket with the verdict goes out, and the outcome comes back on that.
//
// The lock is held for one exchange with the judge, and never while waiting,
// logging, calling etcd or walking all keys.
package enforce
