// Package rules keeps rules in etcd, and merges them with the file's.
//
// File rules come from the configuration file. Stored rules and stored
// overrides are kept in etcd under /quotaproxy/, where every replica sees
// them. A stored rule replaces the file's rule of the same name; a stored
// override changes the settings of one group or, under a rule's bare name, of
// that rule. A temporary entry hangs on an etcd lease, and lies over the
// permanent entry of the same name until the lease expires.
//
// The keys under /quotaproxy/ and their values are:
//
//	rules/NAME       {"version":1,"rule":{"name":"NAME","prefixes":["/billing/"],"max_bytes":"100MiB"}}
//	overrides/GROUP  {"version":1,"settings":{"mode":"hard","max_bytes":"1GiB"}}
//	mode             {"version":1,"mode":"warn"}
//
// A temporary entry has "temporary/" before one of these keys, and a field such
// as "expires":"2031-10-01T12:00:00Z". Its lease ends it; the time only informs.
// "rule" and "settings" take the configuration file's keys, and prefixes must be
// UTF-8, with any other byte spelled like {%FD}. An entry that is malformed or of a
// newer version is skipped.
//
// Store reads and writes what is stored. Merge lays it over the file.
package rules
