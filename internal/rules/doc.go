// Package rules keeps rules in etcd, and merges them with the file's.
//
// File rules come from the configuration file. Stored rules and stored
// overrides are kept in etcd under /quotaproxy/, where every replica sees
// them. A stored rule replaces the file's rule of the same name; a stored
// override changes the settings of one group or, under a rule's bare name, of
// that rule. A temporary entry hangs on an etcd lease, and lies over the
// permanent entry of the same name until the lease expires.
//
// Store reads and writes what is stored. Merge lays it over the file.
package rules
