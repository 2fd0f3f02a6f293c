// Package accounting keeps the ledger: the size of every key and the totals of
// every group, at one etcd revision.
//
// The size of a key is len(key) + len(value) of its live version. The ledger
// holds every key, grouped or not, so that rules can change without reading
// etcd again. It holds no values.
//
// A group's history is its replaced and deleted versions, and the tombstones of
// its deleted keys, that etcd has not yet compacted. A tombstone's size is that
// of its key. A footprint is a size with etcd's overhead for the record, and a
// group's weight is the sum of its footprints. Keys in no group are weighed in
// pseudo-groups (keyspace.Ungrouped).
//
// Nothing here has a lock, a clock or a network. Package follower fills the
// ledger from etcd, and package checkpoint keeps it across restarts.
package accounting
