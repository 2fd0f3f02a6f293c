package keyspace

import "slices"

// intervals cuts the keyspace at both ends of every range, so that one binary
// search finds all the ranges that hold a key, however they overlap.
type intervals struct {
	starts    []string      // sorted
	selectors [][]*selector // for keys from starts[i] up to starts[i+1]
}

func newIntervals(rules []*compiled) intervals {
	var v intervals
	for _, c := range rules {
		for _, r := range c.Ranges {
			v.starts = append(v.starts, r.Start, r.End)
		}
	}
	slices.Sort(v.starts)
	v.starts = slices.Compact(v.starts)
	v.selectors = make([][]*selector, len(v.starts))
	for _, c := range rules {
		s := &selector{rule: c}
		for _, r := range c.Ranges {
			i, _ := slices.BinarySearch(v.starts, r.Start)
			for ; i < len(v.starts) && (r.open() || v.starts[i] < r.End); i++ {
				v.selectors[i] = append(v.selectors[i], s)
			}
		}
	}
	return v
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
