package keyspace

import (
	"cmp"
	"slices"
)

// DefaultTightAt is the TightAt of a Database that sets none.
const DefaultTightAt = 0.75

// Database is the settings of the brake, which guards etcd's file as a whole.
type Database struct {
	Mode    Mode
	ByRules bool    // no mode was set, so it is Hard if any rule is
	Quota   int64   // for an etcd that does not report one; 0 if not set
	TightAt float64 // the fraction of the quota in use at which etcd is tight
}

// Brake returns the settings in force: with defaults, and under AllWarn or WatchOnly.
func (p Policy) Brake() Database {
	d := p.Database
	d.TightAt = cmp.Or(d.TightAt, DefaultTightAt)
	if d.ByRules && slices.ContainsFunc(p.Rules.list, p.hard) {
		d.Mode = Hard
	}
	if p.AllWarn || p.WatchOnly {
		d.Mode = Warn
	}
	return d
}

// hard goes by the rule itself, as it is amended in etcd. An override may be a trial
// on one tenant, and must not change what happens to the others.
func (p Policy) hard(r Rule) bool {
	mode := cmp.Or(p.Stored[r.Name].Mode, r.Mode)
	return mode != nil && *mode == Hard
}
