package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Every format is first read into a tree of YAML nodes, which keeps what a map
// would lose: lines, repeated keys, and each number as it was written.

var yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

const byteOrderMark = "\ufeff"

// parseYAML also reads JSON.
func parseYAML(data []byte) (*yaml.Node, error) {
	// The YAML parser lacks some of JSON's escapes, such as "\/".
	if text := bytes.TrimPrefix(data, []byte(byteOrderMark)); json.Valid(text) && utf8.Valid(text) {
		tokens := json.NewDecoder(bytes.NewReader(text))
		tokens.UseNumber()
		return jsonNode(tokens, indexLines(text))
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

// likelySlips explain syntax errors, whose own text and line seldom do: the
// parser names the line where the enclosing block began, or none.
var likelySlips = []struct {
	line *regexp.Regexp
	hint string
}{
	{regexp.MustCompile(`^ *\t\s*[\w-]`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`^[^#"']*(\[[^#"']*/\{|: +\*([^\w]|$))`), `put patterns that hold { or * in quotes, like "/t/{tenant}/"`},
	{regexp.MustCompile(`^[^#"']*\x{a0}`), "the line has a no-break space"},
	{regexp.MustCompile("^\\s*```"), "remove the Markdown fence"},
	{regexp.MustCompile(`^\s*//`), "JSON has no comments, and YAML's start with #"},
}

func syntaxProblem(data []byte, err error) error {
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // 0 if the parser gave none
	p := &problem{line: line, cause: "not valid YAML or JSON: " + parts[2]}
	utf16 := bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff"))
	for i, text := range bytes.Split(data, []byte("\n")) {
		if utf16 {
			continue
		}
		if !utf8.Valid(text) {
			return &problem{line: i + 1, cause: "the text is not UTF-8: save the file as UTF-8"}
		}
		for _, slip := range likelySlips {
			// A stray word is noticed only on the line after it.
			if i+2 >= line && slip.line.Match(text) {
				return &problem{line: i + 1, cause: p.cause + " (" + slip.hint + ")"}
			}
		}
	}
	return p
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func scalarNode(text string, line int) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: text, Line: line}
}

// member returns the value of a key in a mapping, or nil.
func member(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if strings.EqualFold(mapping.Content[i].Value, key) {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func jsonNode(tokens *json.Decoder, lines lineIndex) (*yaml.Node, error) {
	token, err := tokens.Token()
	if err != nil {
		return nil, err
	}
	n := &yaml.Node{Line: lines.at(int(tokens.InputOffset()))}
	switch token {
	case json.Delim('{'):
		n.Kind = yaml.MappingNode
	case json.Delim('['):
		n.Kind = yaml.SequenceNode
	case nil:
		n.Kind, n.Tag, n.Value = yaml.ScalarNode, "!!null", "null"
		return n, nil
	default:
		return scalarNode(fmt.Sprint(token), n.Line), nil
	}
	for tokens.More() {
		child, err := jsonNode(tokens, lines)
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, child)
	}
	_, err = tokens.Token() // the closing bracket
	return n, err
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
