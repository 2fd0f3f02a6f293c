package accounting

// Tightness is what the brake has learned since etcd became tight. It lies here
// so that the checkpoint can keep it; package brake says what it means.
type Tightness struct {
	Found    int64             // millionths of the quota, where the brake first found etcd; 0 for none
	Promised map[string]int64  // the promises that are kept, by group
	Copies   Usage             // what the next compaction will copy, tight or not
	Takings  map[string]Taking // by a group and its crowds, one to a line
}

// Taking is what the writes to some keys have added to etcd's file.
type Taking struct {
	Growth  int64      // of the live versions
	History [8]Stretch // oldest first; the unused ones come last
}

// Stretch is the history that some revisions left. It is freed whole.
type Stretch struct{ Last, Footprint int64 }

// AddHistory adds what a revision left. To make room it joins the two neighbours
// that span the fewest revisions, so history is counted too long, never too briefly.
func (t *Taking) AddHistory(revision, footprint int64) {
	h := &t.History
	if h[len(h)-1].Footprint > 0 {
		narrowest := 1
		for i := 2; i < len(h)-1; i++ {
			if h[i+1].Last-h[i-1].Last < h[narrowest+1].Last-h[narrowest-1].Last {
				narrowest = i
			}
		}
		h[narrowest+1].Footprint += h[narrowest].Footprint
		copy(h[narrowest:], h[narrowest+1:])
		h[len(h)-1] = Stretch{}
	}
	free := 0
	for h[free].Footprint > 0 {
		free++
	}
	h[free] = Stretch{revision, footprint}
}

// Compact frees the history up to revision, and returns what is left.
func (t *Taking) Compact(revision int64) (left int64) {
	was := t.History
	t.History = [len(was)]Stretch{}
	for _, s := range was {
		if s.Last > revision {
			t.AddHistory(s.Last, s.Footprint)
			left += s.Footprint
		}
	}
	return left
}

// Took returns what a change adds to the live versions and to the history, by
// footprint. old is the version that it replaces.
func Took(c Change, old Entry) (growth, history int64) {
	t := transition{was: old.Size, now: c.Size, event: true}
	if c.Deleted {
		t.now = 0
	}
	e := t.effect(c.Key)
	return e.footprint, e.version.footprint + e.tombstone.footprint
}
