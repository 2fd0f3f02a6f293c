package brake

import "math/bits"

const (
	// A leaf of tiny records takes one page of 4 KiB.
	tinyRecord = 900
	// Small records are of up to 1, 2, 4, 8 or 16 KiB.
	smallSizes = 5
)

func sizeClass(size int64) int { return bits.Len64(uint64(size-1) >> 10) }

// absorbed is the cost of what was written since the file last grew, in records of
// at least each small size.
//
// A file may be close to its quota and yet mostly free. To assume that every write
// extends it would slow them all to a crawl. Any free page takes tiny records, but
// the others need a run of pages, and etcd does not say how long its runs are. So
// the brake finds out as TCP's slow start does: a burst may count on twice as much as
// the file has already absorbed, in records that were as large.
type absorbed [smallSizes]int64

func (a *absorbed) add(size, cost int64) {
	for class := range min(sizeClass(size)+1, smallSizes) {
		a[class] += cost
	}
}

// spaceFor returns how much of the file writes of that size and cost can count on.
func (b *Brake) spaceFor(size, cost int64) int64 {
	switch {
	case cost > b.gap || sizeClass(size) >= smallSizes: // etcd itself turns down what would not fit at the end
		return b.gap
	case size <= tinyRecord:
		return b.singlePages
	}
	confirmed := max(0, b.absorbed[sizeClass(size)]-b.seen.total(b.generation))
	return min(b.runs, b.gap+2*confirmed)
}
