package accounting

import (
	"bytes"
	"slices"
)

// A block is split at either bound. They keep the copy that follows a Clone,
// and the shift that follows an insert, to a few kilobytes.
const (
	maxBlockKeys  = 128
	maxBlockBytes = 64 << 10
)

// block is a run of neighbouring keys. Neither of its slices holds a pointer.
type block struct {
	owner *owner // only the Index that has this owner may change the block
	slots []slot // in key order
	text  []byte // the keys; only ever appended to, so a key handed out stays valid
	live  int    // bytes of text that a slot still refers to
	size  int64  // the sum over the slots
}

// owner has a size so that no two share an address.
type owner struct{ _ byte }

type slot struct {
	modRevision    int64
	offset, length uint32
	size           uint32 // gRPC carries no message of 4 GiB
	terminating    bool
}

func (s *slot) entry() Entry {
	return Entry{Size: int64(s.size), ModRevision: s.modRevision, Terminating: s.terminating}
}

func (s *slot) set(e Entry) {
	s.size, s.modRevision, s.terminating = uint32(e.Size), e.ModRevision, e.Terminating
}

func (b *block) key(i int) []byte {
	s := &b.slots[i]
	end := s.offset + s.length
	return b.text[s.offset:end:end]
}

// find returns the position of key, or where it belongs.
func (b *block) find(key []byte) (int, bool) {
	low, high := 0, len(b.slots)
	for low < high {
		mid := (low + high) / 2
		switch order := bytes.Compare(b.key(mid), key); {
		case order < 0:
			low = mid + 1
		case order > 0:
			high = mid
		default:
			return mid, true
		}
	}
	return low, false
}

func (b *block) full() bool {
	return len(b.slots) >= maxBlockKeys || (len(b.slots) > 1 && b.live >= maxBlockBytes)
}

// insert grows the slices by less than append would: their slack is most of
// what the ledger wastes.
func (b *block) insert(i int, key []byte, e Entry) {
	if len(b.text)+len(key) > cap(b.text) {
		b.repack(len(key) + b.live/4)
	}
	if len(b.slots) == cap(b.slots) {
		b.slots = append(make([]slot, 0, len(b.slots)+16), b.slots...)
	}
	s := slot{offset: uint32(len(b.text)), length: uint32(len(key))}
	s.set(e)
	b.text = append(b.text, key...)
	b.live, b.size = b.live+len(key), b.size+int64(s.size)
	b.slots = slices.Insert(b.slots, i, s)
}

func (b *block) remove(i int) {
	b.live, b.size = b.live-int(b.slots[i].length), b.size-int64(b.slots[i].size)
	b.slots = slices.Delete(b.slots, i, i+1)
	if b.live < cap(b.text)/2 {
		b.repack(0)
	}
}

// repack moves the live keys to new text with room to spare.
func (b *block) repack(room int) {
	text := make([]byte, 0, b.live+room)
	for i := range b.slots {
		key := b.key(i)
		b.slots[i].offset = uint32(len(text))
		text = append(text, key...)
	}
	b.text = text
}

// part copies the slots from low up to high into a block of their own.
func (b *block) part(low, high int) *block {
	p := &block{owner: b.owner, slots: slices.Clone(b.slots[low:high]), text: b.text}
	for i := range p.slots {
		p.live, p.size = p.live+int(p.slots[i].length), p.size+int64(p.slots[i].size)
	}
	p.repack(0)
	return p
}
