package config

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

const (
	leastTightAt, mostTightAt Percent = 10, 95
	// leastQuota catches a quota whose unit was left out.
	leastQuota Size = 1 << 20
)

// Database sets the brake, which holds back whoever fills etcd while its
// file is nearly full.
type Database struct {
	// Mode is "warn" or "hard". Empty means "hard" if any rule is.
	Mode string `json:"mode,omitempty" yaml:"mode,omitempty"`
	// Quota stands in for --quota-backend-bytes where etcd has none, or cannot tell it.
	Quota *Size `json:"quota,omitempty" yaml:"quota,omitempty"`
	// TightAt is the part of the quota in use at which the brake sets in. Nil means 75%.
	TightAt *Percent `json:"tight_at,omitempty" yaml:"tight_at,omitempty"`
	Reclaim Reclaim  `json:"reclaim,omitzero" yaml:"reclaim,omitempty"`
}

func (d *Database) validate() error {
	switch {
	case d.Quota != nil && *d.Quota < leastQuota:
		return problemf("database.quota", "%s is less than %s: write etcd's --quota-backend-bytes with its unit, like 8GiB", d.Quota, leastQuota)
	case d.TightAt != nil && (*d.TightAt < leastTightAt || *d.TightAt > mostTightAt):
		return problemf("database.tight_at", "%s is not from %s to %s", d.TightAt, leastTightAt, mostTightAt)
	}
	return choose("database.mode", &d.Mode, "", "warn", "hard")
}

// Brake returns the database section of a valid configuration in the program's own form.
func (c *Config) Brake() keyspace.Database {
	brake := keyspace.Database{TightAt: keyspace.DefaultTightAt, ByRules: c.Database.Mode == ""}
	if c.Database.Mode == keyspace.Hard.String() {
		brake.Mode = keyspace.Hard
	}
	if quota := c.Database.Quota; quota != nil {
		brake.Quota = int64(*quota)
	}
	if tightAt := c.Database.TightAt; tightAt != nil {
		brake.TightAt = float64(*tightAt) / 100
	}
	return brake
}
