package accounting

import "time"

// Database is what etcd's members say of their files. Its slices must not be
// changed.
type Database struct {
	Members []Member // by name
	Alarms  []string // such as "NOSPACE"

	Compacted   int64     // the compact revision; 0 if there is none, or it is unknown
	CompactedAt time.Time // when it was seen to move; zero until then

	// Err says why no member's size, or some member's quota, can be read, and
	// what to do about it. Members may still hold old figures.
	Err error
}

// Member is the file of one member of etcd.
type Member struct {
	Name string
	// Size is the file's high-water mark, which etcd compares with Quota. InUse
	// leaves out the free pages.
	Size, InUse int64
	Quota       int64 // 0 if unknown

	Asked time.Time // when the call that gave the figures began; zero if none has
	Old   bool      // it did not answer this sample in time
	Err   error     // of its last call, if that failed
}

// Fullest returns the member with the largest part of its quota in use. If no
// quota is known, it is the one with the most bytes in use. ok is false until a
// member has answered.
func (d Database) Fullest() (m Member, ok bool) {
	return d.most(func(m Member) int64 { return m.InUse })
}

// Largest is like Fullest, but goes by the size of the file. The two differ
// once one member has been defragmented and another has not.
func (d Database) Largest() (m Member, ok bool) {
	return d.most(func(m Member) int64 { return m.Size })
}

func (d Database) most(bytes func(Member) int64) (most Member, ok bool) {
	part := func(m Member) float64 {
		if m.Quota == 0 {
			return -1
		}
		return float64(bytes(m)) / float64(m.Quota)
	}
	for _, m := range d.Members {
		if !m.Asked.IsZero() && (!ok || part(m) > part(most) || part(m) == part(most) && bytes(m) > bytes(most)) {
			most, ok = m, true
		}
	}
	return most, ok
}
