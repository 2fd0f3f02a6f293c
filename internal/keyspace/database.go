package keyspace

import "cmp"

// DefaultTightAt is the TightAt of a Database that sets none.
const DefaultTightAt = 0.75

// Database is the settings of the brake, which guards etcd's file as a whole.
type Database struct {
	Mode    Mode
	Quota   int64   // for an etcd that does not report one; 0 if not set
	TightAt float64 // the fraction of the quota in use at which etcd is tight
}

// Brake returns the settings in force: with defaults, and under AllWarn or WatchOnly.
func (p Policy) Brake() Database {
	d := p.Database
	d.TightAt = cmp.Or(d.TightAt, DefaultTightAt)
	if p.AllWarn || p.WatchOnly {
		d.Mode = Warn
	}
	return d
}
