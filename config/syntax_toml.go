package config

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
	"go.yaml.in/yaml/v3"
)

// tomlTree builds nodes from TOML's expressions. The library's own decoder
// keeps no lines.
type tomlTree struct {
	parser   unstable.Parser
	lines    lineIndex
	declared map[*yaml.Node]bool // tables that a [header] has named
}

func parseTOML(data []byte) (*yaml.Node, error) {
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	t := tomlTree{lines: indexLines(data), declared: map[*yaml.Node]bool{}}
	t.parser.Reset(data)
	root := &yaml.Node{Kind: yaml.MappingNode}
	for table := root; t.parser.NextExpression(); {
		if e := t.parser.Expression(); e.Kind == unstable.KeyValue {
			t.set(table, e)
		} else {
			table = t.header(root, e)
		}
	}
	err := t.parser.Error()
	if syntax, ok := errors.AsType[*unstable.ParserError](err); ok {
		// The highlight is a slice of data, or empty at its end.
		offset := min(cap(data)-cap(syntax.Highlight), len(data))
		return nil, &problem{line: t.lines.at(offset), cause: "not valid TOML: " + syntax.Message}
	}
	return root, err
}

// descend follows all but the last part of e's dotted key down from table.
func (t *tomlTree) descend(table *yaml.Node, e *unstable.Node) (parent, key *yaml.Node) {
	for parts := e.Key(); parts.Next(); {
		if key != nil {
			next := member(table, key.Value)
			if next != nil && next.Kind == yaml.SequenceNode && len(next.Content) > 0 {
				next = next.Content[len(next.Content)-1]
			}
			if next == nil || next.Kind != yaml.MappingNode {
				next = addMember(table, key, yaml.MappingNode)
			}
			table = next
		}
		key = scalarNode(string(parts.Node().Data), t.lines.at(int(parts.Node().Raw.Offset)))
	}
	return table, key
}

// header opens the table that [e] or [[e]] names. A name that is already
// taken is added again, for the decoder to report.
func (t *tomlTree) header(root *yaml.Node, e *unstable.Node) *yaml.Node {
	parent, key := t.descend(root, e)
	n := member(parent, key.Value)
	if e.Kind == unstable.Table {
		if n == nil || n.Kind != yaml.MappingNode || t.declared[n] {
			n = addMember(parent, key, yaml.MappingNode)
		}
		t.declared[n] = true
		return n
	}
	if n == nil || n.Kind != yaml.SequenceNode {
		n = addMember(parent, key, yaml.SequenceNode)
	}
	table := &yaml.Node{Kind: yaml.MappingNode, Line: key.Line}
	n.Content = append(n.Content, table)
	return table
}

func (t *tomlTree) set(table *yaml.Node, e *unstable.Node) {
	parent, key := t.descend(table, e)
	parent.Content = append(parent.Content, key, t.value(e.Value(), key.Line))
}

func (t *tomlTree) value(v *unstable.Node, line int) *yaml.Node {
	if v.Raw.Length > 0 {
		line = t.lines.at(int(v.Raw.Offset))
	}
	switch v.Kind {
	case unstable.Array:
		n := &yaml.Node{Kind: yaml.SequenceNode, Line: line}
		for items := v.Children(); items.Next(); {
			n.Content = append(n.Content, t.value(items.Node(), line))
		}
		return n
	case unstable.InlineTable:
		n := &yaml.Node{Kind: yaml.MappingNode, Line: line}
		for members := v.Children(); members.Next(); {
			t.set(n, members.Node())
		}
		return n
	case unstable.Integer:
		return scalarNode(strings.ReplaceAll(string(v.Data), "_", ""), line)
	}
	return scalarNode(string(v.Data), line)
}

func addMember(mapping, key *yaml.Node, kind yaml.Kind) *yaml.Node {
	n := &yaml.Node{Kind: kind, Line: key.Line}
	mapping.Content = append(mapping.Content, key, n)
	return n
}

// lineIndex holds the offset of each newline.
type lineIndex []int

func indexLines(data []byte) (lines lineIndex) {
	for i, c := range data {
		if c == '\n' {
			lines = append(lines, i)
		}
	}
	return lines
}

func (l lineIndex) at(offset int) int {
	before, _ := slices.BinarySearch(l, offset)
	return before + 1
}
