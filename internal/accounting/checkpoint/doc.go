// Package checkpoint keeps a ledger on disk, so that a restart can catch up
// with etcd rather than read every value again. It is only a warm start: any
// fault costs the checkpoint and nothing else.
//
// The checkpoint is one file: a head, and then a log of records. The first save
// writes a record for every key, and later ones append what changed. The head
// gives the length of the log that counts, its checksum and its revision. It is
// written last and fits in one sector, so a save of any size is atomic. Once the
// log is much longer than the ledger, a new file takes the place of the old.
//
// The file is written by plain system calls, which return an error when the disk
// is full or broken. A store that writes through memory maps would get a signal
// there that kills the proxy, and no check for room beforehand can rule that out.
package checkpoint
