package accounting

import (
	"bytes"
	"iter"
)

// Diff yields, in key order, the changes that turn from into to. Between clones
// it costs time in proportion to the blocks that differ. A delete carries the
// zero Entry.
func Diff(from, to *Index) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		old, now := cursor{runs: from.runs}, cursor{runs: to.runs}
		for !old.done() || !now.done() {
			var order int
			switch {
			case old.done():
				order = 1
			case now.done():
				order = -1
			case old.runs[0].block == now.runs[0].block && old.at == now.at:
				old, now = cursor{runs: old.runs[1:]}, cursor{runs: now.runs[1:]}
				continue
			case old.sameSlot(&now):
				old.next()
				now.next()
				continue
			default:
				order = bytes.Compare(old.key(), now.key())
			}
			switch {
			case order < 0:
				if !yield(Change{Key: old.key(), Deleted: true}) {
					return
				}
			case order > 0 || old.entry() != now.entry():
				if !yield(Change{Key: now.key(), Entry: now.entry()}) {
					return
				}
			}
			if order <= 0 {
				old.next()
			}
			if order >= 0 {
				now.next()
			}
		}
	}
}

type cursor struct {
	runs []run
	at   int // in runs[0]
}

func (c *cursor) done() bool   { return len(c.runs) == 0 }
func (c *cursor) key() []byte  { return c.runs[0].block.key(c.at) }
func (c *cursor) entry() Entry { return c.runs[0].block.slots[c.at].entry() }

// sameSlot reports, without reading the keys, that two copies of a block still
// agree here. They share their text until one gains a key.
func (c *cursor) sameSlot(other *cursor) bool {
	a, b := c.runs[0].block, other.runs[0].block
	return a.slots[c.at] == b.slots[other.at] && len(a.text) > 0 && len(b.text) > 0 && &a.text[0] == &b.text[0]
}

func (c *cursor) next() {
	if c.at++; c.at == len(c.runs[0].block.slots) {
		c.runs, c.at = c.runs[1:], 0
	}
}
