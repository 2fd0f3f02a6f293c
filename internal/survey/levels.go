package survey

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// separators are the characters at which a level of the tree can end.
const separators = "/:.-\xfd"

// volumeEnd is the byte with which JuiceFS ends a volume's name. Binary numbers follow it.
const volumeEnd = 0xfd

// endsVolume reports whether key[i] ends the name of a volume, and is not just part of a number.
func endsVolume(key []byte, i int) bool {
	return i > 0 && key[i] == volumeEnd && key[i-1] != '/' && utf8.Valid(key[:i]) && !bytes.ContainsFunc(key[:i], unicode.IsControl)
}

const (
	sampledNames = 16
	// Each candidate costs a look into the index, so only so much of a name is tried.
	longestName = 256
)

// levels says where keys divide.
//
// A slash always ends a level. So does a volume's name, and nothing divides the
// numbers after it. The other separators are just as often part of a
// name: "orders:shop3:17" divides at its colons, but "/t/team-a/1" does not divide
// at its dash. So a stem, which is a key up to such a separator, is judged by a
// sample of the keys that begin with it. The verdict depends on the stem alone,
// so those keys all divide alike, and a level's total is that of a true prefix.
type levels struct {
	indexes []*accounting.Index
	last    map[int]verdict // by the stem's length; keys come in order, so one of each is enough
}

type verdict struct {
	stem   []byte
	ends   bool // a level
	shared bool // by several keys
}

// next returns the end of the level that begins at key[at], and whether that level
// is a prefix. If not, it is the whole key.
func (l *levels) next(key []byte, at int) (end int, prefix bool) {
	var above byte // the separator that ended the level above
	if at > 0 {
		above = key[at-1]
	}
	if above == volumeEnd {
		return len(key), false
	}
	shared := true
	for i := max(at, 1); i < len(key); i++ { // a leading separator belongs to the first level
		c := key[i]
		if c == '/' || endsVolume(key, i) {
			return i + 1, true
		}
		if c == volumeEnd || strings.IndexByte(separators, c) < 0 || i-at > longestName {
			continue
		}
		if !shared && c != above {
			continue
		}
		v := l.last[i]
		if !bytes.Equal(v.stem, key[:i+1]) {
			v = l.judge(key[:i+1], above)
			l.last[i] = v
		}
		if v.ends {
			return i + 1, true
		}
		shared = v.shared
	}
	return len(key), false
}

func (l *levels) judge(stem []byte, above byte) verdict {
	v, c := verdict{stem: stem}, stem[len(stem)-1]
	for _, index := range l.indexes {
		s := sampleUnder(index, stem, stronger(c, above))
		v.shared = v.shared || s.shared
		switch {
		case s.names == 0:
		case 2*s.divided > s.names:
			// It is within a name. At the top, names with a common start are still
			// a family, such as "vec-{shop}/", since nothing else would gather them.
			v.ends = v.ends || above == 0 && s.names >= leastTenants
		default:
			v.ends = v.ends || c == above || s.names > 1
		}
	}
	return v
}

// stronger returns the separators that c gives way to if one of them comes later in the key.
func stronger(c, above byte) string {
	switch {
	case c == ':' && above == '/':
		return "/"
	case c == ':':
		return ""
	case c == above || above == 0:
		return "/:"
	}
	return "/:" + string(rune(above))
}

// sample describes the first few names that follow a stem. A name ends at the
// stem's separator, or at one that is listed before it.
type sample struct {
	names   int
	divided int  // the names whose first key goes on to a stronger separator
	shared  bool // several keys begin with the stem
}

func sampleUnder(index *accounting.Index, stem []byte, stronger string) (s sample) {
	nameEnds := separators[:strings.IndexByte(separators, stem[len(stem)-1])+1]
	for from := stem; from != nil && s.names < sampledNames; {
		start := from
		from = nil
		var name []byte // with the stem before it and its separator after it
		for key := range index.Range(start, nil) {
			if !bytes.HasPrefix(key, stem) || s.names == sampledNames {
				break
			}
			s.shared = s.names > 0
			if name != nil && bytes.HasPrefix(key, name) {
				from = slices.Clone(name) // skip the name's other keys
				from[len(from)-1]++
				break
			}
			rest := key[len(stem):]
			if i := bytes.IndexByte(rest, volumeEnd); i >= 0 && endsVolume(key, len(stem)+i) {
				rest = append(rest[:i:i], '/') // it ends a name as surely
			}
			if s.names++; bytes.ContainsAny(rest, stronger) {
				s.divided++
			}
			if end := bytes.IndexAny(rest, nameEnds); end >= 0 {
				name = key[:len(stem)+end+1]
			}
		}
	}
	return s
}
