package keyspace

import (
	"bytes"
	"slices"
)

// selector is what a pattern means once a key has matched it.
type selector struct {
	rule     *compiled
	except   bool
	pattern  *pattern
	captures []int // the pattern's wildcards that name the group, in the name's order
	shared   int   // of a range: the length of the prefix that all its keys have
}

// node is a radix trie of every rule's patterns. A key is walked once however
// many rules there are, forking only where a literal and a wildcard both fit.
type node struct {
	label     string // what the edge into this node consumes; "" after a wildcard
	firsts    []byte // firsts[i] == children[i].label[0]
	children  []*node
	wildcards []*node     // one for each stop
	stop      []byte      // of the wildcard that leads here, if one does
	selectors []*selector // of the patterns that end here
}

func (n *node) insert(p pattern, s *selector) {
	n = n.descend(p.literals[0])
	for i, stop := range p.stops {
		n = n.wildcard(stop).descend(p.literals[i+1])
	}
	n.selectors = append(n.selectors, s)
}

// wildcard returns the node that a wildcard with this stop leads to, making it if need be.
func (n *node) wildcard(stop []byte) *node {
	for _, w := range n.wildcards {
		if bytes.Equal(w.stop, stop) {
			return w
		}
	}
	w := &node{stop: stop}
	n.wildcards = append(n.wildcards, w)
	return w
}

// descend returns the node that literal leads to, making it if need be.
func (n *node) descend(literal string) *node {
	for literal != "" {
		i := slices.Index(n.firsts, literal[0])
		if i < 0 {
			leaf := &node{label: literal}
			n.firsts, n.children = append(n.firsts, literal[0]), append(n.children, leaf)
			return leaf
		}
		child := n.children[i]
		common := commonLength(literal, child.label)
		if common < len(child.label) {
			n.children[i] = &node{label: literal[:common], firsts: []byte{child.label[common]}, children: []*node{child}}
			child.label = child.label[common:]
		}
		n, literal = n.children[i], literal[common:]
	}
	return n
}

// walk adds to buf every pattern at or below n that key[at:] completes.
func (n *node) walk(key []byte, at int, buf *Matches) {
	for {
		for _, s := range n.selectors {
			buf.hit(s, at)
		}
		if at == len(key) {
			return
		}
		for _, w := range n.wildcards {
			if end := wildcardEnd(key, at, w.stop); end > at {
				w.walk(key, end, buf)
			}
		}
		i := 0
		for i < len(n.firsts) && n.firsts[i] != key[at] {
			i++
		}
		if i == len(n.firsts) {
			return
		}
		n = n.children[i]
		end := at + len(n.label)
		if len(n.label) > 1 && (end > len(key) || string(key[at:end]) != n.label) {
			return
		}
		at = end
	}
}

// segmentEnd is the index of the first slash in key from at on, or len(key).
func segmentEnd(key []byte, at int) int {
	if i := bytes.IndexByte(key[at:], '/'); i >= 0 {
		return at + i
	}
	return len(key)
}
