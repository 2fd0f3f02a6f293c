package accounting

import (
	"bytes"
	"iter"
	"slices"
	"sort"
)

// Index is an ordered map from key to Entry. It is not safe for concurrent use,
// but a Clone is independent of its origin.
//
// It is a sorted list of blocks and not a general B-tree, for two reasons. Keys
// packed into blocks give the garbage collector nothing to trace, where a
// million strings would cost every request some of its CPU. And clones share
// the blocks that neither has changed, so Diff can pass over them unread.
type Index struct {
	owner *owner
	runs  []run // never holds an empty block
	count int
}

type run struct {
	start []byte // no key in the block is lower, except in the first run
	block *block
}

// NewIndex returns an empty Index. It fills fastest in key order.
func NewIndex() *Index { return &Index{owner: new(owner)} }

// Len returns the number of keys.
func (x *Index) Len() int { return x.count }

// Clone returns a copy, at the cost of one pointer for each block.
func (x *Index) Clone() *Index {
	x.owner = new(owner)
	return &Index{owner: new(owner), runs: slices.Clone(x.runs), count: x.count}
}

// Get returns the key's entry.
func (x *Index) Get(key []byte) (Entry, bool) {
	r, i, found := x.find(key)
	if !found {
		return Entry{}, false
	}
	return x.runs[r].block.slots[i].entry(), true
}

// Set stores e under a copy of key and returns what it replaced.
func (x *Index) Set(key []byte, e Entry) (old Entry, had bool) {
	if x.extend(key, e) {
		return Entry{}, false
	}
	r, i, found := x.find(key)
	b := x.own(r)
	if found {
		old = b.slots[i].entry()
		b.slots[i].set(e)
		b.size += e.Size - old.Size
		return old, true
	}
	if b.full() {
		half := len(b.slots) / 2
		left, right := b.part(0, half), b.part(half, len(b.slots))
		x.runs[r].block = left
		x.runs = slices.Insert(x.runs, r+1, run{bytes.Clone(right.key(0)), right})
		if b = left; i > half {
			b, i = right, i-half
		}
	}
	b.insert(i, key, e)
	x.count++
	return Entry{}, false
}

// extend adds a key that follows all others. It leaves blocks full, where
// splitting would leave them half empty.
func (x *Index) extend(key []byte, e Entry) bool {
	last := len(x.runs) - 1
	var tail *block
	if last >= 0 {
		tail = x.runs[last].block
		if bytes.Compare(key, tail.key(len(tail.slots)-1)) <= 0 {
			return false
		}
	}
	if tail == nil || tail.full() {
		next := &block{owner: x.owner}
		if tail != nil {
			next.slots = make([]slot, 0, maxBlockKeys)
			next.text = make([]byte, 0, min(tail.live+tail.live/32, maxBlockBytes))
		}
		x.runs = append(x.runs, run{bytes.Clone(key), next})
		last++
	}
	b := x.own(last)
	b.insert(len(b.slots), key, e)
	x.count++
	return true
}

// Delete removes key and returns its entry.
func (x *Index) Delete(key []byte) (old Entry, had bool) {
	r, i, found := x.find(key)
	if !found {
		return Entry{}, false
	}
	b := x.own(r)
	old = b.slots[i].entry()
	b.remove(i)
	x.count--
	if len(b.slots) == 0 {
		x.runs = slices.Delete(x.runs, r, r+1)
	} else {
		x.mergeIfSmall(r)
		x.mergeIfSmall(r - 1)
	}
	return old, true
}

// mergeIfSmall joins run r with the next, so that memory follows the live keys.
func (x *Index) mergeIfSmall(r int) {
	if r < 0 || r+1 >= len(x.runs) {
		return
	}
	left, right := x.runs[r].block, x.runs[r+1].block
	if len(left.slots)+len(right.slots) > maxBlockKeys/2 || left.live+right.live > maxBlockBytes/2 {
		return
	}
	left = x.own(r)
	for i := range right.slots {
		left.insert(len(left.slots), right.key(i), right.slots[i].entry())
	}
	x.runs[r].block = left.part(0, len(left.slots))
	x.runs = slices.Delete(x.runs, r+1, r+2)
}

// Range yields the keys from start up to end, in order; a nil end is no bound.
// The keys never change and may be kept. The Index must not change meanwhile.
func (x *Index) Range(start, end []byte) iter.Seq2[[]byte, Entry] {
	return func(yield func([]byte, Entry) bool) {
		r, i, _ := x.find(start)
		for ; r < len(x.runs); r, i = r+1, 0 {
			for b := x.runs[r].block; i < len(b.slots); i++ {
				key := b.key(i)
				if end != nil && bytes.Compare(key, end) >= 0 {
					return
				}
				if !yield(key, b.slots[i].entry()) {
					return
				}
			}
		}
	}
}

// find returns the run and the position where key is or belongs.
func (x *Index) find(key []byte) (r, i int, found bool) {
	if len(x.runs) == 0 {
		return 0, 0, false
	}
	r = sort.Search(len(x.runs)-1, func(n int) bool { return bytes.Compare(x.runs[n+1].start, key) > 0 })
	i, found = x.runs[r].block.find(key)
	return r, i, found
}

// own returns run r's block, copied first if a clone may share it. The text
// stays shared; with its capacity clipped, the next append moves it.
func (x *Index) own(r int) *block {
	b := x.runs[r].block
	if b.owner != x.owner {
		b = &block{owner: x.owner, slots: slices.Clone(b.slots), text: slices.Clip(b.text), live: b.live, size: b.size}
		x.runs[r].block = b
	}
	return b
}
