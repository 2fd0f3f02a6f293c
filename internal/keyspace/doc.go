// Package keyspace says which groups a key belongs to and which limits apply
// to a group. It is pure: no network, clock or goroutine.
//
// A rule selects keys and gives limits. A group is the keys that share one
// limit. A rule makes one group, named after it, or one for each value it
// captures: "tenants/acme". A key may be in several groups.
//
// A pattern is a key prefix that may hold "*" and "{name}". Either matches up to
// the pattern's next character, and "{name}" also captures what it matched.
// Neither crosses a slash, so a captured value never holds one, and a group's
// name can be taken apart again by counting segments. "{%FD}" spells a byte.
//
// Labels are those of a cluster's namespaces. They come with the rules, since
// they can decide both an object's group and that group's limits.
//
// An override changes the limits of some of a rule's groups. Policy stacks
// the rule, its overrides, ResourceQuotas and the overrides stored in etcd.
package keyspace

// ReservedPrefix is where the proxy's stored rules live in etcd.
const ReservedPrefix = "/quotaproxy/"
