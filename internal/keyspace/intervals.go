package keyspace

import (
	"fmt"
	"slices"
)

// intervals cuts the keyspace at both ends of every range, so that one binary
// search finds all the ranges that hold a key, however they overlap. The price
// is that n ranges over the same keys cut each other into about n² pieces.
type intervals struct {
	starts    []string      // sorted
	selectors [][]*selector // for keys from starts[i] up to starts[i+1]
}

func (v *intervals) fill(rules []*compiled) error {
	for _, c := range rules {
		for _, r := range c.Ranges {
			v.starts = append(v.starts, r.Start, r.End)
		}
	}
	slices.Sort(v.starts)
	v.starts = slices.Compact(v.starts)
	v.selectors = make([][]*selector, len(v.starts))
	pieces := 0
	for _, c := range rules {
		for _, r := range c.Ranges {
			s := &selector{rule: c, shared: len(sharedPrefix([]byte(r.Start), []byte(r.End)))}
			i, _ := slices.BinarySearch(v.starts, r.Start)
			for ; i < len(v.starts) && (r.open() || v.starts[i] < r.End); i++ {
				if pieces++; pieces > maxRangePieces {
					return c.fail("ranges", fmt.Errorf("too many ranges overlap: they cut each other into more than %d pieces", maxRangePieces))
				}
				v.selectors[i] = append(v.selectors[i], s)
			}
		}
	}
	return nil
}

func (v *intervals) find(key []byte) []*selector {
	// By hand, because handing string(key) to the library's search allocates.
	low, high := 0, len(v.starts)
	for low < high {
		if mid := (low + high) / 2; v.starts[mid] <= string(key) {
			low = mid + 1
		} else {
			high = mid
		}
	}
	if low == 0 {
		return nil
	}
	return v.selectors[low-1]
}
