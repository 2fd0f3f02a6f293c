// Package survey finds the structure of a keyspace that no rules describe yet:
// where its bytes are, which parts belong to Kubernetes, and what rules would fit.
package survey

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// Node is a prefix that ends in a separator, or a single key.
type Node struct {
	Path []byte // empty at the root
	accounting.Usage
	History  int64   // bytes of old revisions
	Prefixes int     // how many prefixes lie directly below, listed or not
	Children []*Node // the heaviest, in order

	prefix bool
	below  *[len(separators)]layout // by separator; nil if Prefixes is 0
}

// layout is the prefixes directly below a node that end in one separator.
type layout struct {
	prefixes int64
	accounting.Usage
}

// IsPrefix reports whether the node stands for every key that starts with its path.
func (n *Node) IsPrefix() bool { return n.prefix }

func (n *Node) isVolume() bool { return n.prefix && n.Path[len(n.Path)-1] == volumeEnd }

// tenantsEnd returns the separator that ends the names of the node's tenants, if
// it has enough of them.
func (n *Node) tenantsEnd() (separator string, found bool) {
	if n.below == nil {
		return "", false
	}
	var most int64
	for i, l := range n.below {
		// Ids such as UUIDs hold separators too, but each has one key.
		ids := separators[i] != '/' && l.Keys < 2*l.prefixes
		if l.prefixes >= leastTenants && !ids && l.Bytes > most {
			separator, most = separators[i:i+1], l.Bytes
		}
	}
	return separator, separator != ""
}

// Weight is what the node takes up, live or not.
func (n *Node) Weight() int64 { return n.Bytes + n.History }

// Tree totals keys by prefix, down to depth levels, and keeps the width
// heaviest children of each. The sizes in history, which may be nil, are those
// of each key's old revisions.
//
// Keys that share a prefix are neighbours in the index, so a prefix is complete
// when the walk leaves it, and memory does not grow with the number of keys.
func Tree(live, history *accounting.Index, depth, width int) *Node {
	if history == nil {
		history = accounting.NewIndex()
	}
	divide := levels{indexes: []*accounting.Index{live, history}, last: map[int]verdict{}}
	open := []*Node{{}}
	closeLast := func() {
		last := len(open) - 1
		open[last-1].adopt(open[last], width)
		open = open[:last]
	}
	eachKey(live, history, func(key []byte, usage accounting.Usage, old int64) {
		for len(open) > 1 {
			if last := open[len(open)-1]; last.IsPrefix() && bytes.HasPrefix(key, last.Path) {
				break
			}
			closeLast()
		}
		for at := len(open[len(open)-1].Path); len(open) <= depth && at < len(key); {
			var prefix bool
			at, prefix = divide.next(key, at)
			open = append(open, &Node{Path: key[:at], prefix: prefix})
		}
		last := open[len(open)-1]
		last.Usage, last.History = last.Add(usage), last.History+old
	})
	for len(open) > 1 {
		closeLast()
	}
	return open[0]
}

func (n *Node) adopt(child *Node, width int) {
	n.Usage, n.History = n.Add(child.Usage), n.History+child.History
	if child.IsPrefix() {
		if n.Prefixes++; n.below == nil {
			n.below = new([len(separators)]layout)
		}
		l := &n.below[strings.IndexByte(separators, child.Path[len(child.Path)-1])]
		l.prefixes, l.Usage = l.prefixes+1, l.Add(child.Usage)
	}
	at, _ := slices.BinarySearchFunc(n.Children, child, func(a, b *Node) int {
		return cmp.Or(cmp.Compare(b.Weight(), a.Weight()), bytes.Compare(a.Path, b.Path))
	})
	if at < width {
		n.Children = slices.Insert(n.Children[:min(len(n.Children), width-1)], at, child)
	}
}

// eachKey visits, in order, every key that is in either index.
func eachKey(live, history *accounting.Index, visit func(key []byte, usage accounting.Usage, old int64)) {
	nextOld, stop := iter.Pull2(history.Range(nil, nil))
	defer stop()
	oldKey, old, more := nextOld()
	for key, entry := range live.Range(nil, nil) {
		var oldBytes int64
		for ; more && bytes.Compare(oldKey, key) <= 0; oldKey, old, more = nextOld() {
			if bytes.Equal(oldKey, key) {
				oldBytes = old.Size
			} else {
				visit(oldKey, accounting.Usage{}, old.Size)
			}
		}
		visit(key, entry.Usage(), oldBytes)
	}
	for ; more; oldKey, old, more = nextOld() {
		visit(oldKey, accounting.Usage{}, old.Size)
	}
}
