package config

import (
	"encoding/json"
	"time"
)

const (
	defaultKeep = 10 * time.Minute
	leastKeep   = time.Second
)

// Reclaim lets the proxy compact and defragment etcd, and clear NOSPACE, by itself.
type Reclaim struct {
	Auto bool `json:"auto,omitempty" yaml:"auto,omitempty"`
	// Keep is the age under which history is never compacted. Nil means 10 minutes.
	Keep *time.Duration `json:"keep,omitempty" yaml:"keep,omitempty"`
}

// Kept returns Keep, or its default.
func (r Reclaim) Kept() time.Duration {
	if r.Keep == nil {
		return defaultKeep
	}
	return *r.Keep
}

// MarshalJSON writes Keep as the file does, not as nanoseconds.
func (r Reclaim) MarshalJSON() ([]byte, error) {
	out := struct {
		Auto bool   `json:"auto,omitempty"`
		Keep string `json:"keep,omitempty"`
	}{Auto: r.Auto}
	if r.Keep != nil {
		out.Keep = r.Keep.String()
	}
	return json.Marshal(out)
}

// validateReclaim refuses a login that is lent, since a login shows that auth is
// on. With a certificate alone only etcd can tell, and the running proxy asks it.
func (c *Config) validateReclaim() error {
	switch r := c.Database.Reclaim; {
	case r.Kept() < leastKeep:
		return problemf("database.reclaim.keep", "%s is less than %s: a watch that is only a moment behind would be lost", r.Kept(), leastKeep)
	case r.Auto && !c.WatchOnly() && c.Etcd.Forward.Identity == "shared" && c.Etcd.Username != "":
		return problemf("database.reclaim.auto", `needs etcd's root role, which etcd.forward.identity "shared" would lend to every client: `+
			"choose another identity, or reclaim from a separate proxy with listen: off")
	}
	return nil
}
