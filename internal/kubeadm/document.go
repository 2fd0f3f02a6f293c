package kubeadm

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// document is YAML that someone else wrote. An edit keeps its comments, its
// order, and the fields that this program does not know.
type document struct{ top yaml.Node }

func parseDocument(text []byte) (*document, error) {
	d := new(document)
	if err := yaml.Unmarshal(text, &d.top); err != nil {
		return nil, err
	}
	if len(d.top.Content) == 0 || d.top.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New("it holds no settings")
	}
	return d, nil
}

// bytes indents lists as kubeadm does if compact.
func (d *document) bytes(compact bool) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	if encoder.SetIndent(2); compact {
		encoder.CompactSeqIndent()
	}
	err := cmp.Or(encoder.Encode(&d.top), encoder.Close())
	return text.Bytes(), err
}

func (d *document) get(path ...string) *yaml.Node { return member(d.top.Content[0], path...) }

// member returns an empty node if there is none at path.
func member(node *yaml.Node, path ...string) *yaml.Node {
	for _, key := range path {
		i := indexOf(node, key)
		if i < 0 {
			return new(yaml.Node)
		}
		node = node.Content[i+1]
	}
	return node
}

func indexOf(mapping *yaml.Node, key string) int {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if strings.EqualFold(mapping.Content[i].Value, key) {
			return i
		}
	}
	return -1
}

// set puts a value at path, and makes the sections that lead there.
func set[T any](d *document, value T, path ...string) error {
	node := d.top.Content[0]
	for _, key := range path {
		if node.Kind != yaml.MappingNode {
			*node = yaml.Node{Kind: yaml.MappingNode}
		}
		if indexOf(node, key) < 0 {
			node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, new(yaml.Node))
		}
		node = member(node, key)
	}
	return node.Encode(value)
}

func remove(mapping *yaml.Node, key string) {
	if i := indexOf(mapping, key); i >= 0 {
		mapping.Content = slices.Delete(mapping.Content, i, i+2)
	}
}
