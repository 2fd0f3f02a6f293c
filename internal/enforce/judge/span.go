package judge

import (
	"bytes"
	"slices"
	"sort"
)

// span is the keys from start up to end; a nil end is no bound.
type span struct{ start, end []byte }

func keySpan(key []byte) span {
	end := append(append(make([]byte, 0, len(key)+1), key...), 0)
	return span{end[:len(key)], end}
}

// opSpan reads a key and a range_end as etcd does.
func opSpan(key, end []byte) span {
	switch string(end) {
	case "":
		return keySpan(key)
	case "\x00":
		return span{start: append([]byte{}, key...)}
	}
	return span{bytes.Clone(key), bytes.Clone(end)}
}

type spans []span

// merged sorts the spans and joins those that overlap, so no key is in two.
func (all spans) merged() spans {
	slices.SortFunc(all, func(a, b span) int { return bytes.Compare(a.start, b.start) })
	out := all[:0]
	for _, s := range all {
		if s.end != nil && bytes.Compare(s.start, s.end) >= 0 {
			continue
		}
		if len(out) == 0 {
			out = append(out, s)
			continue
		}
		switch last := &out[len(out)-1]; {
		case last.end == nil:
		case bytes.Compare(s.start, last.end) > 0:
			out = append(out, s)
		case s.end == nil || bytes.Compare(s.end, last.end) > 0:
			last.end = s.end
		}
	}
	return out
}

// contain reports whether key is in one of the merged spans.
func (all spans) contain(key string) bool {
	i := sort.Search(len(all), func(i int) bool { return string(all[i].start) > key }) - 1
	return i >= 0 && (all[i].end == nil || key < string(all[i].end))
}

// overlap reports whether two lists of merged spans share a key.
func (all spans) overlap(others spans) bool {
	return slices.ContainsFunc(all, func(s span) bool { return others.contain(string(s.start)) }) ||
		slices.ContainsFunc(others, func(s span) bool { return all.contain(string(s.start)) })
}
