package judge

import (
	"fmt"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const askAdministrator = "ask an administrator to raise the limit"

// Refusal is a write that does not fit a group.
type Refusal struct {
	Group   string
	Setting string // the limit in the way, as the config file names it
	Key     string // one of those that the write puts in the group

	passing  bool          // time alone will lift it
	reason   func() string // few refusals are ever put into words in warn mode
	discreet func() string // the reason with no resource type in it; nil if it has none
}

// Error is the one line that a Kubernetes user sees of the proxy.
func (r *Refusal) Error() string { return r.line(r.reason()) }

// WithoutLargest is Error for one of several tenants of the group, who should not
// learn the others' resource types.
func (r *Refusal) WithoutLargest() string {
	if r.discreet == nil {
		return r.Error()
	}
	return r.line(r.discreet())
}

func (r *Refusal) line(reason string) string {
	return fmt.Sprintf("quotaproxy: quota exceeded for %s: %s", keyspace.Shorten(r.Group), reason)
}

// Unavailable is a write that could not be judged in time. It may be retried.
type Unavailable struct {
	Group  string
	Reason string
}

func (u *Unavailable) Error() string {
	return fmt.Sprintf("quotaproxy: cannot check the quota of %s now: %s; nothing was written, try again", keyspace.Shorten(u.Group), u.Reason)
}
