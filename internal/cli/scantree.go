package cli

import (
	"io"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/survey"
)

const (
	treeWidth = 10
	// Below the top level, a branch is listed if it holds at least this share of everything.
	leastShare = 0.01
)

// branch is a prefix, which ends in a separator, or one key.
type branch struct {
	Path string `json:"path"`
	api.Amount
	HistoryBytes int64    `json:"history_bytes,omitempty"`
	Children     []branch `json:"children,omitempty"`
}

func (b branch) weight() int64 { return b.Bytes + b.HistoryBytes }

func newBranch(node *survey.Node, total int64) branch {
	b := branch{Path: keyspace.Escape(node.Path), Amount: api.Amount(node.Usage), HistoryBytes: node.History}
	for _, child := range node.Children {
		if len(node.Path) == 0 || share(child.Weight(), total) >= leastShare {
			b.Children = append(b.Children, newBranch(child, total))
		}
	}
	return b
}

func writeTree(w io.Writer, root branch) {
	t := newTable(">SIZE", ">HISTORY", ">KEYS", "SHARE", "PREFIX")
	row := func(b branch, depth int) {
		t.add(size(b.Bytes), ifAny(b.HistoryBytes, size), number(b.Keys), bar(share(b.weight(), root.weight())), strings.Repeat("  ", depth)+b.Path)
	}
	var descend func(parent branch, depth int)
	descend = func(parent branch, depth int) {
		rest := branch{Path: "(the rest)", Amount: parent.Amount, HistoryBytes: parent.HistoryBytes}
		for _, child := range parent.Children {
			row(child, depth)
			descend(child, depth+1)
			rest.Bytes, rest.Keys, rest.HistoryBytes = rest.Bytes-child.Bytes, rest.Keys-child.Keys, rest.HistoryBytes-child.HistoryBytes
		}
		if len(parent.Children) > 0 && rest.weight() > 0 {
			row(rest, depth)
		}
	}
	descend(root, 0)
	t.write(w)
}
