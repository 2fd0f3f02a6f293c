// Package checkpoint keeps a ledger on disk, so that a restart can catch up
// with etcd rather than read every value again. It is only a warm start: any
// fault costs the checkpoint and nothing else.
//
// A generation is one badger database in its own directory. It holds a log of
// records, cut into blocks, and a head. The first save writes a record for
// every key, and later ones append what changed. The head is written last and
// names the blocks that count, their checksum and their revision, so a save of
// any size is atomic. Once the log is much longer than the ledger, the next
// generation starts afresh and the old one is deleted.
//
// badger's own compaction is off, since generations do its job. It writes
// through memory maps from goroutines of its own, where a full disk is a
// signal that kills the process. Without compaction it writes only when asked
// to. Each write follows a check for room, and goes to a log whose room is
// already taken. That leaves the moments when badger turns a log into a table:
// it creates and fills those files in one step, so only the check covers them.
package checkpoint
