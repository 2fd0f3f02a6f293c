package enforce

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Refusal is a write that does not fit a group.
type Refusal struct {
	Group   string
	Setting string // the limit in the way: max_bytes, max_keys or max_write_rate

	e                 *Enforcer
	used, limit, need int64
	held              int64 // for writes of unknown outcome
	reserveSpent      bool
	largest           string // resource type, escaped
	largestSize       int64
	rate              keyspace.Rate
	retryIn           time.Duration
}

// refuse explains why need does not fit under ceiling.
func (e *Enforcer) refuse(a *account, used, held, need, ceiling usage) *Refusal {
	r := &Refusal{Group: a.name, e: e}
	part := func(u usage) int64 { return u.Bytes }
	if r.Setting = "max_bytes"; need.Bytes <= 0 || !above(used.Bytes+held.Bytes+need.Bytes, ceiling.Bytes) {
		r.Setting, part = "max_keys", func(u usage) int64 { return u.Keys }
	}
	r.used, r.held, r.need, r.limit = part(used), part(held), part(need), part(limitOf(a.limits))
	r.reserveSpent = part(ceiling) > r.limit
	for _, resource := range e.ledger.Resources(a.name) {
		if size := part(resource.Usage); size > r.largestSize {
			r.largest, r.largestSize = resource.Name, size
		}
	}
	return r
}

func (e *Enforcer) refuseRate(a *account, level float64, volume int64) *Refusal {
	r := &Refusal{Group: a.name, Setting: "max_write_rate", e: e, need: volume, rate: a.limits.Rate}
	r.used = r.rate.Bytes - int64(level)
	if r.rate.Bytes > 0 {
		seconds := (cost(r.rate, volume) - level) / float64(r.rate.Bytes) * r.rate.Per.Seconds()
		r.retryIn = time.Duration(math.Ceil(seconds)) * time.Second
	}
	return r
}

// Error is the one line that a Kubernetes user sees of the proxy.
func (r *Refusal) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "quotaproxy: quota exceeded for %s: ", r.Group)
	if r.Setting == "max_write_rate" {
		fmt.Fprintf(&b, "it has used %s of its write rate of %s, and this write needs %s; ",
			keyspace.FormatSize(r.used), r.rate, keyspace.FormatSize(r.need))
		if r.retryIn > 0 {
			fmt.Fprintf(&b, "retry in %s, or ", r.retryIn)
		}
		b.WriteString("ask an administrator to raise the limit")
		return b.String()
	}
	fmt.Fprintf(&b, "it uses %s of its limit of %s, and this write needs %s more", r.amount(r.used), r.amount(r.limit), r.amount(r.need))
	if r.held > 0 {
		fmt.Fprintf(&b, " (%s is held for up to %s for writes whose outcome is unknown)", r.amount(r.held), Grace)
	}
	if r.reserveSpent {
		b.WriteString("; its share of the reserve is spent too")
	}
	what := "keys"
	if r.largest != "" {
		what = "objects"
		fmt.Fprintf(&b, "; the largest resource type is %s (%s)", keyspace.Escape([]byte(r.largest)), r.amount(r.largestSize))
	}
	if r.need > r.limit && !r.reserveSpent {
		b.WriteString("; that is more than the whole limit, so write less, or ask an administrator to raise the limit")
		return b.String()
	}
	if r.Setting == "max_bytes" {
		what = "or shrink " + what
	}
	fmt.Fprintf(&b, "; delete %s to make room, or ask an administrator to raise the limit", what)
	return b.String()
}

func (r *Refusal) amount(n int64) string {
	switch {
	case r.Setting == "max_bytes":
		return keyspace.FormatSize(n)
	case n == 1:
		return "1 key"
	}
	return fmt.Sprintf("%d keys", n)
}

// Delivered counts and logs the refusal. Call it only when a client gets it: a
// refused branch that etcd does not pick refuses nothing.
func (r *Refusal) Delivered() {
	r.e.mu.Lock()
	defer r.e.mu.Unlock()
	a := r.e.account([]byte(r.Group))
	a.rejected++
	a.active = time.Now()
	r.e.notices.violation(a, r, a.rejected)
}

// Unavailable is a write that could not be judged in time. It may be retried.
type Unavailable struct {
	Group  string
	Reason string
}

func (u *Unavailable) Error() string {
	return fmt.Sprintf("quotaproxy: cannot check the quota of %s now: %s; nothing was written, try again", u.Group, u.Reason)
}
