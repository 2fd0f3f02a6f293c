package brake

import (
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

const (
	// A record shares a leaf, or merges with one, at most this far away.
	leafReach = 3
	// etcd compacts a thousand records at a time, and soon uses freed pages again.
	copiedAtOnce = 3000
	maxStretches = 256
)

// copies estimates the room that the next compaction needs.
//
// A compaction can grow the file. To drop a record, etcd copies the leaf that
// holds it, and leaves are in the order of revisions. So if one client piles up
// large values while another renews a lease, compacting the renewals copies the
// whole pile. The estimate is the live versions that were written since the last
// compaction, close to a rewrite or a delete.
type copies struct {
	stretches []stretch // of revisions, oldest first
	total     accounting.Usage

	near   int              // so many more records are close to the last rewrite
	behind [leafReach]int64 // the sizes of the last records, if they are not counted
}

type stretch struct {
	from int64 // its first revision
	accounting.Usage
}

func (c *copies) apply(change accounting.Change, old accounting.Entry) {
	if len(c.stretches) == 0 {
		c.cut(change.ModRevision)
	}
	last := len(c.stretches) - 1
	if old.Size > 0 {
		for i, size := range c.behind {
			c.add(last, accounting.Entry{Size: size}.Usage())
			c.behind[i] = 0
		}
		c.near = leafReach + 1
		if i, _ := slices.BinarySearchFunc(c.stretches, old.ModRevision+1, func(s stretch, r int64) int { return int(s.from - r) }); i > 0 {
			c.add(i-1, accounting.Usage{}.Sub(old.Usage()))
		}
	}
	if c.near > 0 {
		c.near--
		c.add(last, change.Usage())
	} else {
		copy(c.behind[1:], c.behind[:])
		c.behind[0] = change.Size
	}
}

func (c *copies) add(i int, delta accounting.Usage) {
	s := &c.stretches[i]
	next := s.Add(delta).Max(accounting.Usage{})
	c.total, s.Usage = c.total.Add(next.Sub(s.Usage)), next
}

// assume counts versions that were written in revisions which apply was not told of.
func (c *copies) assume(written accounting.Usage, after, last int64) {
	c.cut(after + 1)
	c.add(len(c.stretches)-1, written)
	c.cut(last + 1)
}

// cut begins a new stretch.
func (c *copies) cut(revision int64) {
	if n := len(c.stretches); n > 0 && c.stretches[n-1].from >= revision {
		return
	}
	if c.stretches = append(c.stretches, stretch{from: revision}); len(c.stretches) > maxStretches {
		var merged []stretch
		for pair := range slices.Chunk(c.stretches, 2) {
			if merged = append(merged, pair[0]); len(pair) == 2 {
				merged[len(merged)-1].Usage = pair[0].Add(pair[1].Usage)
			}
		}
		c.stretches = merged
	}
}

func (c *copies) compact(revision int64) {
	for len(c.stretches) > 1 && c.stretches[1].from <= revision+1 {
		c.total, c.stretches = c.total.Sub(c.stretches[0].Usage), c.stretches[1:]
	}
}

func (c *copies) bytes() int64 {
	return part(c.total.Bytes, min(1, copiedAtOnce/float64(c.total.Keys+1)))
}

// recountCommits is how many commits etcd may need to report a compaction's free pages.
const recountCommits = 3

// recount counts down the commits until a compaction must show in the samples. An
// etcd in which all writes are held back would look full for ever, so until then
// those that the compaction may have made room for go one at a time.
type recount struct {
	commits int
	since   uint64 // the generation in which it began; later commits count
}
