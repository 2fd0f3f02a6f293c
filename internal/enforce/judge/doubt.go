package judge

// doubtedCommits is how many commits etcd may need to report a compaction's free pages.
const doubtedCommits = 3

// doubt counts down the commits until a compaction must show in the samples.
//
// etcd counts free pages only when it commits, so an etcd in which all writes are
// held back would look full for ever. While there is doubt, they go one at a time.
type doubt struct {
	commits int
	since   uint64 // the generation in which it began; later commits count
}

// beginDoubt follows a sample that shows a new compaction. There is no doubt if
// the ledger alone accounts for a tight etcd.
func (j *Judge) beginDoubt() {
	f, all := &j.file, j.ledger.Contents()
	member, _ := f.database.Fullest()
	f.doubt = doubt{}
	if all.Weight.Live+all.Weight.History+all.Tombstones < part(member.Quota, j.policy.Brake().TightAt) {
		f.doubt = doubt{doubtedCommits, f.generation}
	}
}

// lessenDoubt counts a commit if the generation that is about to be dropped had a write.
func (j *Judge) lessenDoubt() {
	if f := &j.file; f.doubt.commits > 0 && f.generation-1 > f.doubt.since && f.unconfirmed.at(f.generation).before > 0 {
		f.doubt.commits--
	}
}

// doubts reports whether a compaction that the samples do not show yet may have
// made room for d.
func (j *Judge) doubts(d *demand) bool {
	return j.file.doubt.commits > 0 && j.reach(d.asks[headroomLimit]) <= j.file.gap
}
