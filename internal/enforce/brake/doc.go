// Package brake keeps any one client from filling etcd, and holds back nobody else.
// Like the judge, which imports it, it has no lock, clock, goroutine or I/O. It is
// told of samples and writes, and answers Go, Wait, Pace or Refuse, with the cause.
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
// compaction copies. unconfirmed.go covers the fourth. These guard the file, and
// no write passes them by.
//
// # Who is held back
//
// The room is a shared buffer, and the brake shares it as network switches share
// theirs (Choudhury and Hahne's dynamic threshold): beyond its own minimum, nobody
// may take more than it leaves free. takings.go counts what was taken, crowds.go
// applies the rule to groups that flood together, and promises.go keeps the
// minimum. A write that is held back is refused, unless it is one that may not be.
//
// # Why a write does not go
//
//	Reason    The write                            Is refused  Or else goes on
//	Heavy     is of a group that took too much     yes         at its turn in the pace
//	Crowded   is of a crowd that did               yes         at its turn in the pace
//	NoRoom    alone is more than the room can give yes         at its turn in the pace
//	TooLarge  could take the file to its quota     yes         once the file has space
//	Stale     cannot be weighed, and etcd is tight no          at its turn in the pace
//	Burst     follows others that no sample shows  no          after a sample
//	Recount   would be refused on old figures      no          after a sample
//
// A lease grant may not be refused, and each connection counts as a group, since a
// lease has no key. Once the room is gone, small writes still trickle (trickle.go).
package brake
