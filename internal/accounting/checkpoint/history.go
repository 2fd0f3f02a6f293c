package checkpoint

import (
	"math"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// A history record holds the history's revision, its Since and its compact
// revision; how many of the remnants in earlier records it keeps; and a count of
// new ones. Each of those is:
//
//   - four times the number of its group, plus one for tombstones and two if it is
//     inner. A record numbers groups from 0 as it meets them, and a new number is
//     followed by the name. Format 2 has twice the number, and no inner remnants;
//   - its revision, less that of the remnant before it in the record;
//   - its bytes, and its footprint less its bytes.

const remnantKinds = 4

// keptRemnants is how many remnants of now the log already has.
func keptRemnants(saved, now accounting.History) int {
	if now.Extends(saved) {
		return saved.Len()
	}
	return 0
}

// history writes what turns saved into now, if they differ.
func (e *encoder) history(saved, now accounting.History) {
	kept := keptRemnants(saved, now)
	if kept == saved.Len() && kept == now.Len() &&
		now.Revision == saved.Revision && now.Since == saved.Since && now.Compacted == saved.Compacted {
		return
	}
	e.buf = append(e.buf, recordHistory)
	e.numbers(now.Revision, now.Since, now.Compacted, int64(kept), int64(now.Len()-kept))
	numbers, previous := map[string]int64{}, int64(0)
	for r := range now.Remnants(kept) {
		number, known := numbers[r.Group]
		if !known {
			number = int64(len(numbers))
			numbers[r.Group] = number
		}
		tag := remnantKinds * number
		if r.Tombstones {
			tag++
		}
		if r.Inner {
			tag += 2
		}
		if e.numbers(tag); !known {
			e.text(r.Group)
		}
		e.numbers(r.Revision-previous, r.Bytes, r.Footprint-r.Bytes)
		previous = r.Revision
	}
}

// history reads a record that follows the given remnants. It returns the
// remnants apart, since later records may add to them.
func (d *decoder) history(remnants []accounting.Remnant, kinds int64) (accounting.History, []accounting.Remnant) {
	h := accounting.History{Revision: d.number(), Since: d.number(), Compacted: d.number()}
	remnants = remnants[:d.upTo(int64(len(remnants)))]
	var names []string
	var revision int64
	for n := d.upTo(d.size); n > 0 && d.err == nil; n-- {
		tag := d.upTo(kinds*int64(len(names)+1) - 1)
		if tag/kinds == int64(len(names)) {
			names = append(names, string(d.appendString(nil)))
		}
		revision += d.number()
		bytes := d.upTo(math.MaxInt64)
		remnants = append(remnants, accounting.Remnant{
			Group: names[tag/kinds], Revision: revision, Tombstones: tag%2 == 1, Inner: tag%kinds >= 2,
			Bytes: bytes, Footprint: bytes + d.number(),
		})
	}
	return h, remnants
}
