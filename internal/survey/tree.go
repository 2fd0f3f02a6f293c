// Package survey finds the structure of a keyspace that no rules describe yet:
// where its bytes are, which parts belong to Kubernetes, and what rules would fit.
package survey

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// Node is a prefix that ends in a slash, or a single key.
type Node struct {
	Path []byte // empty at the root
	accounting.Usage
	History  int64   // bytes of old revisions
	Prefixes int     // how many prefixes lie directly below, listed or not
	Children []*Node // the heaviest, in order
}

// IsPrefix reports whether the node stands for every key that starts with its path.
func (n *Node) IsPrefix() bool { return len(n.Path) > 1 && n.Path[len(n.Path)-1] == '/' }

// Weight is what the node takes up, live or not.
func (n *Node) Weight() int64 { return n.Bytes + n.History }

// Tree totals keys by prefix, down to depth segments, and keeps the width
// heaviest children of each. The sizes in history, which may be nil, are those
// of each key's old revisions.
//
// Keys that share a prefix are neighbours in the index, so a prefix is complete
// when the walk leaves it, and memory does not grow with the number of keys.
func Tree(live, history *accounting.Index, depth, width int) *Node {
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
			from := max(at, 1) // a leading slash belongs to the first segment
			if slash := bytes.IndexByte(key[from:], '/'); slash >= 0 {
				at = from + slash + 1
			} else {
				at = len(key)
			}
			open = append(open, &Node{Path: key[:at]})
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
		n.Prefixes++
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
	if history == nil {
		history = accounting.NewIndex()
	}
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
