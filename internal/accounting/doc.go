// Package accounting keeps the ledger: the size of every key and the totals of
// every group, at one etcd revision.
//
// The size of a key is len(key) + len(value) of its live version. The ledger
// holds every key, grouped or not, so that rules can change without reading
// etcd again. It holds no values.
//
// Nothing here has a lock, a clock or a network. Package follower fills the
// ledger from etcd, and package checkpoint keeps it across restarts.
package accounting
