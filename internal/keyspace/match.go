package keyspace

import (
	"bytes"
	"slices"
)

// Match is one group that a key belongs to.
type Match struct {
	// Group is the group's percent-encoded name. It is read-only, and valid
	// until the buffer's next use.
	Group  []byte
	Object Object
	// Depth is how much of the key it takes to name the group, and so is greater in
	// the narrower of two.
	Depth int
}

// Innermost returns the index of the narrowest of a key's groups.
func Innermost(groups []Match) (innermost int) {
	for i := range groups {
		if groups[i].Depth > groups[innermost].Depth {
			innermost = i
		}
	}
	return innermost
}

// depth returns how much of an object's key, past the root, names its group.
func (p Per) depth(o *reading) int {
	switch p {
	case PerCluster:
		if o.workspace == nil {
			return 0
		}
		return o.head
	case PerResource:
		return o.head + 1
	case PerLabel: // a team is wider than its namespaces
		return o.head + len(o.Namespace) + 1
	}
	return o.head + len(o.Namespace) + 2
}

// Matches is the memory that Rules.Match reuses. The zero value is ready.
// It serves one goroutine at a time.
type Matches struct {
	hits     []hit // in the order of the rules
	excepted []*compiled
	names    []byte
	unit     []byte
	root     []byte
	probe    []byte
	found    []Match
}

// hit is a pattern that matched key[:end], or a range that holds the key.
type hit struct {
	*selector
	end int
}

func (m *Matches) hit(s *selector, end int) {
	if s.except {
		m.excepted = append(m.excepted, s.rule)
		return
	}
	m.hits = append(m.hits, hit{s, end})
	for i := len(m.hits) - 1; i > 0 && m.hits[i-1].rule.index > s.rule.index; i-- {
		m.hits[i-1], m.hits[i] = m.hits[i], m.hits[i-1]
	}
}

// Match returns the groups of key, each once, in the order of the rules. The
// result is valid until buf's next use. A warm buf makes it allocation-free.
func (r *Rules) Match(key []byte, buf *Matches) []Match {
	buf.reset()
	r.trie.walk(key, 0, buf)
	for _, s := range r.ranges.find(key) {
		buf.hit(s, 0)
	}
	return r.groups(key, buf)
}

func (m *Matches) reset() {
	m.hits, m.excepted, m.names, m.found = m.hits[:0], m.excepted[:0], m.names[:0], m.found[:0]
}

// groups names the groups that buf's hits put key in.
func (r *Rules) groups(key []byte, buf *Matches) []Match {
	ruleStart := 0 // only the same rule can make the same group again
	for i, h := range buf.hits {
		if i > 0 && h.rule != buf.hits[i-1].rule {
			ruleStart = len(buf.found)
		}
		if slices.Contains(buf.excepted, h.rule) {
			continue
		}
		match, ok := buf.group(key, h, r.labels)
		if ok && !hasGroup(buf.found[ruleStart:], match.Group) {
			buf.found = append(buf.found, match)
		}
	}
	return buf.found
}

func hasGroup(matches []Match, group []byte) bool {
	for i := range matches {
		if bytes.Equal(matches[i].Group, group) {
			return true
		}
	}
	return false
}

// group names the group that h puts key in, if any.
func (m *Matches) group(key []byte, h hit, labels Labels) (Match, bool) {
	c := h.rule
	var object reading
	var unit []byte
	depth := h.end + h.shared
	if c.Kubernetes != nil {
		var ok bool
		if object, unit, ok = c.selectObject(key, h.end); !ok {
			return Match{}, false
		}
		depth += c.Kubernetes.Per.depth(&object)
		if c.Kubernetes.Per == PerLabel {
			if m.unit = c.appendUnit(m.unit[:0], unit, labels); len(m.unit) == 0 {
				return Match{}, false
			}
			unit = m.unit
		}
	}
	if len(h.captures) == 0 && unit == nil && object.workspace == nil {
		return Match{c.name, object.Object, depth}, true
	}
	name := append(m.names, c.name...)
	for _, index := range h.captures {
		name = appendEscaped(append(name, '/'), h.pattern.taken(key, index))
	}
	if object.workspace != nil {
		name = appendEscaped(append(name, '/'), object.workspace)
	}
	if unit != nil {
		name = appendEscaped(append(name, '/'), unit)
		if string(object.Resource) == events && c.splitsEvents() {
			name = append(name, "/"+events...)
		}
	}
	group := slices.Clip(name[len(m.names):])
	m.names = name
	return Match{group, object.Object, depth}, true
}
