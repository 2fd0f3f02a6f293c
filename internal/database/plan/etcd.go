package plan

import (
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Etcd is what one look at the cluster has found.
type Etcd struct {
	Members []Member // by id
	Problem string   // why they could not be listed

	Revision, Compacted int64 // 0 unless a voting member is healthy
	NoSpace, Corrupt    bool
	// Anew says that no connection has lasted since an earlier look. Nothing else
	// shows a restore, once etcd has passed its former revision.
	Anew bool

	// The voting members were checked between these two times.
	Began, Ended time.Time
}

// Member is one member and its file. It has figures only if it is healthy.
type Member struct {
	ID              uint64
	Name, Endpoint  string
	Leader, Learner bool
	Version         Version

	Size, InUse int64
	Quota       int64 // 0 if unknown

	Problem       string // why it is not healthy
	NotStarted    bool   // so it has no file
	Defragmenting bool
}

// Healthy reports whether the member answered, and unless it is a learner, was up to date.
func (m Member) Healthy() bool { return m.Problem == "" }

// Printable returns the member's name, escaped.
func (m Member) Printable() string { return keyspace.Escape([]byte(m.Name)) }

// reaches reports whether bytes are at least that part of a known quota.
func (m Member) reaches(bytes int64, part float64) bool {
	return m.Quota > 0 && float64(bytes) >= part*float64(m.Quota)
}

// Voters returns the members that can be defragmented, in the order of their
// turns. The leader goes last, so that it can hand over to a member that is done.
func (e Etcd) Voters() (voters []Member) {
	for _, leads := range []bool{false, true} {
		for _, m := range e.Members {
			if !m.Learner && m.Leader == leads {
				voters = append(voters, m)
			}
		}
	}
	return voters
}

// hasHistory reports whether anything is left to compact. An empty etcd is at revision 1.
func (e Etcd) hasHistory() bool { return e.Revision > max(e.Compacted, 1) }

func find(members []Member, matches func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(members, matches); i >= 0 {
		return members[i], true
	}
	return Member{}, false
}
