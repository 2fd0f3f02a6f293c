// Package soak runs seeded random traffic through real proxies, with one fault
// in each round. "make soak DURATION=10m SEED=7" runs it at length, and
// "make e2e" plays each fault once.
//
// Sixteen clients read, put, compare-and-swap, rename and delete at the limits
// of two hard groups, some calls with a deadline of a millisecond or two. etcd
// has three members. Each group has a proxy of its own, with when_stale: reject,
// and one more client writes to etcd directly. A fault strikes the proxies, their
// checkpoints or links, the member in use or every member, or it deletes very
// many keys at once. A restore takes writes back, so it comes before the round's
// traffic.
//
// Every round is checked:
//
//   - The history is linearizable. A refused write counts as not applied, and
//     etcd's own watch settles a put of unknown outcome.
//   - No write is lost, applied twice, or applied though refused. Every value is
//     unique, and is looked for in that watch.
//   - No hard group passes its limit at any revision.
//   - Usage equals a scan, and no audit has found drift.
//
// At the end the proxies must return to rest: no hold, waiting write, stream or
// connection is left, and goroutines and heap are near what they were after the
// first round. One proxy is never restarted, so that a leak would show.
//
// The seed fixes the order of faults and each client's choices. It cannot fix
// how they interleave.
package soak
