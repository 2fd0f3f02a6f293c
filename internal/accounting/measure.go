package accounting

import "bytes"

// Measure returns the usage of the keys from start up to end, where a nil end is
// no bound, and how many of those bytes are the keys' names. It stops once enough
// says so, after maxKeys keys or at the end of a block. It reads single keys only
// in the blocks at either end.
func (x *Index) Measure(start, end []byte, maxKeys int64, enough func(used Usage, names int64) bool) (used Usage, names int64) {
	r, i, _ := x.find(start)
	for ; r < len(x.runs) && used.Keys < maxKeys && !enough(used, names); r, i = r+1, 0 {
		b, last := x.runs[r].block, end != nil && (r+1 == len(x.runs) || bytes.Compare(x.runs[r+1].start, end) > 0)
		until := len(b.slots)
		if last {
			until, _ = b.find(end)
		}
		if until = i + int(min(int64(until-i), maxKeys-used.Keys)); until-i == len(b.slots) {
			used, names = used.Add(Usage{b.size, int64(len(b.slots))}), names+int64(b.live)
		} else {
			for ; i < until; i++ {
				used, names = used.Add(b.slots[i].entry().Usage()), names+int64(b.slots[i].length)
			}
		}
		if last {
			break
		}
	}
	return used, names
}
