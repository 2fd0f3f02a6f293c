// Package follower keeps a ledger equal to etcd: one scan, then one watch of
// the whole keyspace.
//
// The head is etcd's current revision. A session is the life of one watch
// stream. A history is one sequence of revisions: restoring a snapshot or
// wiping the data directory starts another, under the same cluster id. A
// rebuild replaces a ledger that the watch can no longer bring up to date, or
// only at a greater cost. An audit compares a ledger in use with a scan; the
// keys that differ are drift.
//
// A scan pinned to one revision never ends if etcd compacts more often than a
// scan takes. So the watch starts first and keeps a journal of its changes,
// and each page is read at whatever revision is current. A key that the
// journal does not name was the same at all those revisions, and for any other
// the journal has the last word. Replaying it, once the watch has passed the
// newest page, gives the exact keyspace at the watch's revision.
//
// The package uses raw gRPC streams, because etcd's client resumes a broken
// watch silently, even into another history, and copies every value.
package follower
