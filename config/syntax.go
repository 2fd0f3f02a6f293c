package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Every format is first read into a tree of YAML nodes.

const byteOrderMark = "\ufeff"

var (
	yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	// The library gives these one line too early: it counts from 0 for faults of
	// grammar, and leaves out the line of a bad token if that is the first.
	lineTooEarly = regexp.MustCompile(`^yaml: ((line \d+: )?did not find expected (key|node|'[,-]|<)|found |mapping )`)
	jsonString   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"(?:\s*:)?`)
)

// parseYAML also reads JSON.
func parseYAML(data []byte) (*yaml.Node, error) {
	if text := bytes.TrimPrefix(data, []byte(byteOrderMark)); json.Valid(text) && utf8.Valid(text) {
		data = jsonString.ReplaceAllFunc(bytes.ReplaceAll(text, []byte("\t"), []byte(" ")), asYAML)
	}
	root := &yaml.Node{Kind: yaml.MappingNode}
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxProblem(data, err)
		case isNull(document.Content[0]):
		case len(root.Content) > 0:
			return nil, &problem{line: document.Line, cause: "a second document starts here: a configuration is one document"}
		default:
			root = document.Content[0]
		}
	}
}

func syntaxProblem(data []byte, err error) error {
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // 0 if the parser gave none
	if lineTooEarly.MatchString(err.Error()) {
		line++
	} else if strings.Contains(parts[2], "UTF-8") {
		line = 1 + slices.IndexFunc(bytes.Split(data, []byte("\n")), func(text []byte) bool { return !utf8.Valid(text) })
	}
	return &problem{line: line, cause: "not valid YAML or JSON: " + parts[2]}
}

// asYAML respells a match of jsonString. The YAML parser lacks some of JSON's
// escapes, such as "\/", and wants a key's colon on the key's line.
func asYAML(match []byte) []byte {
	var text string
	end := bytes.LastIndexByte(match, '"') + 1
	_ = json.Unmarshal(match[:end], &text) // the whole file is valid JSON
	quoted := strconv.AppendQuoteToASCII(nil, text)
	if space, isKey := bytes.CutSuffix(match[end:], []byte(":")); isKey {
		return append(append(quoted, ':'), space...)
	}
	return quoted
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// entries returns a list's entries. A single one needs no brackets.
func entries(n *yaml.Node) []*yaml.Node {
	if n == nil || isNull(resolve(n)) {
		return nil
	}
	if n = resolve(n); n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func scalarNode(text string, line int) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: text, Line: line}
}

// member returns the value of a key in a mapping, or nil. It does not search a
// mapping far past the keys that a section can have, since that is refused anyway.
func member(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < min(len(mapping.Content), 200); i += 2 {
		if strings.EqualFold(mapping.Content[i].Value, key) {
			return mapping.Content[i+1]
		}
	}
	return nil
}
