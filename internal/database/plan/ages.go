package plan

import "time"

// Ages tells how old revisions are. etcd does not record that, so a revision is
// as old as the first sight of it. After a start, everything is young.
type Ages struct{ marks []mark }

type mark struct {
	at       time.Time
	revision int64
}

// Older records etcd's revision, and returns the newest one that has been there
// for keep, or 0. The answer advances ten times in keep at most, which bounds how
// often an etcd that stays nearly full is compacted.
func (a *Ages) Older(keep time.Duration, e Etcd) int64 {
	if e.Anew {
		a.marks = nil // etcd may have been restored, and use these numbers again
	}
	if n := len(a.marks); e.Revision > 0 && (n == 0 || e.Ended.Sub(a.marks[n-1].at) >= keep/10) {
		a.marks = append(a.marks, mark{e.Ended, e.Revision})
	}
	old := func(i int) bool { return i < len(a.marks) && e.Ended.Sub(a.marks[i].at) >= keep }
	for old(1) {
		a.marks = a.marks[1:]
	}
	if !old(0) {
		return 0
	}
	return a.marks[0].revision
}
