// Package brake keeps any one group from filling etcd. Like the judge, which
// imports it, it has no lock, clock, goroutine or I/O. It is told of samples and
// writes, and answers Go, Wait, Pace or Refuse, with the cause.
//
// # The model of etcd's file
//
// etcd's quota is on its file, which limits on live bytes do not bound. Nor does a
// write rate for each group: any generous rate, times the number of groups,
// overflows. So the brake looks at the file itself, of which it assumes this:
//
//  1. Every put appends a record, and so does every delete. Only a compaction
//     frees them. The bytes in use therefore decide how much room there is, and
//     the tombstone that each live key will need is as good as written.
//  2. The quota is compared with the file's size, free pages included. A large
//     record needs free pages that lie side by side, so the file can grow while
//     much of it is free. It never shrinks by itself.
//  3. etcd copies a leaf in order to change it. A commit copies the last leaf, and
//     a compaction each leaf from which it drops a record. Both need space.
//  4. etcd reports a write only after its next commit, and counts free pages only
//     at a commit. A sample is thus always late, and that of an idle etcd stays so.
//
// margins.go turns the first three into figures, with compaction.go for what a
// compaction copies. unconfirmed.go covers the fourth.
//
// # Who is refused
//
// Once etcd is tight, a group that weighs more than the room is heavy. One runaway
// writer thus stops early, and leaves the room to the rest (1). Whoever sends it,
// a write is also refused if it could take the file to its quota (2, 3).
//
// # Why a write waits
//
//	Reason    The write                                    It goes on
//	Heavy     is of a heavy group, but may not be refused  at its turn in the pace
//	Stale     cannot be weighed, while etcd is tight       at its turn in the pace
//	Burst     follows others that no sample shows yet (4)  after a sample
//	Recount   would be refused on figures that are old,    after a sample
//	          or that do not show a compaction yet (4)
//	TooLarge  may not be refused, but fits the file no     never, unless the file is
//	          better for that (2, 3)                       defragmented
//
// A lease grant counts as a write that may not be refused, and each connection as
// a group, since a lease has no key.
package brake
