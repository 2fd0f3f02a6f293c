package accounting

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// Entry is what the ledger knows of one key. The zero Entry is an absent key.
type Entry struct {
	Size        int64
	ModRevision int64
	Terminating bool // a Kubernetes object with a deletionTimestamp
}

// NewEntry describes a key's version without keeping its value.
func NewEntry(key, value []byte, modRevision int64) Entry {
	return Entry{
		Size:        int64(len(key) + len(value)),
		ModRevision: modRevision,
		Terminating: keyspace.Inspect(value).Terminating,
	}
}

// Usage is what the key adds to each of its groups.
func (e Entry) Usage() Usage {
	if e.Size == 0 {
		return Usage{}
	}
	return Usage{Bytes: e.Size, Keys: 1}
}

// Change is a put or a delete of one key. In a change from the watch,
// ModRevision is the event's revision, for a delete too.
type Change struct {
	Key []byte
	Entry
	Deleted bool
	// Of a put from the watch: it has a lease, and its value is a Kubernetes object.
	Leased, Object bool
	// Manager is the field manager that wrote such an object, unless it was Skipped.
	Sampling Sampling
	Manager  string
}

// Sampling is the lot of an object that costs too much to read every time.
type Sampling uint8

// The lots. The zero Sampling is of a value that is always read, or is no object.
const (
	Sampled Sampling = iota + 1
	Skipped
)

// Value returns what a put from the watch shows of its value.
func (c *Change) Value() keyspace.Value {
	return keyspace.Value{Terminating: c.Terminating, Leased: c.Leased, Object: c.Object}
}

// Usage is an amount of both things that a group can run out of.
type Usage struct {
	Bytes int64
	Keys  int64
}

// Add returns u + o.
func (u Usage) Add(o Usage) Usage { return Usage{u.Bytes + o.Bytes, u.Keys + o.Keys} }

// Sub returns u - o.
func (u Usage) Sub(o Usage) Usage { return Usage{u.Bytes - o.Bytes, u.Keys - o.Keys} }

// Max returns the larger bytes and the larger keys.
func (u Usage) Max(o Usage) Usage { return Usage{max(u.Bytes, o.Bytes), max(u.Keys, o.Keys)} }

// Positive reports whether the bytes or the keys are above zero.
func (u Usage) Positive() bool { return u.Bytes > 0 || u.Keys > 0 }
