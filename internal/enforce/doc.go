// Package enforce turns a write into a verdict. It knows nothing of gRPC: a
// Write comes in, a Verdict goes out, and the outcome comes back on a Ticket.
//
// # Charge
//
// The ledger learns of a write only when the watch delivers it, so the ledger
// alone would let two writers spend the same room. An admitted write therefore
// keeps a reservation until the watch has passed it. A key's charge is the
// largest of its size in the ledger and its size in each reservation, and a
// group's charge is the sum over its keys. In whatever order etcd commits the
// admitted writes, usage never passes the charge. Adding up each write's growth
// would not do: that depends on the order.
//
// A write that grows no key passes. One that grows passes if the charge then
// fits. Neither costs a round trip.
//
// # Refusing
//
// The charge can be too high and the ledger late, so neither may refuse. Before
// a refusal the ledger catches up with etcd. If the write then does not fit the
// ledger, it is refused. If it fits the ledger but not the charge, it queues
// until the reservations in its way have settled.
//
// # Credit
//
// A Txn that fits only because it also deletes or shrinks keys spends their
// bytes as credit. It claims those keys: it waits for earlier writes to them,
// and later ones wait for it, so no byte is spent twice.
//
// # Stale
//
// The ledger is stale until it is built, and whenever it cannot catch up.
// Growth in a hard group then waits briefly, and after that is allowed or
// rejected as configured.
//
// # Locking
//
// One mutex guards the ledger and everything derived from it. Nothing that
// walks all keys, waits or logs does so while holding it: a wide delete
// is surveyed on a clone, and a long revision is applied in parts.
package enforce
