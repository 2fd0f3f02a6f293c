package config

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Aliases can make a small file expand without end.
const (
	maxNodes      = 2_000_000
	maxMergeDepth = 16
)

// decoder fills the schema's structs from nodes, by their yaml tags. Unlike a
// general decoder it remembers where each setting came from, so that a fault
// found later can be given its line.
type decoder struct {
	file    string
	lines   map[string]int    // by path
	origins map[string]string // by path: the variable or flag that beat the file
	names   map[string]string // "quotas[2]" → the rule's name
	nodes   int
}

func newDecoder(file string) *decoder {
	return &decoder{file: file, lines: map[string]int{}, origins: map[string]string{}, names: map[string]string{}}
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// filled follows a pointer, making its target if there is none.
func filled(v reflect.Value) reflect.Value {
	if v.Kind() != reflect.Pointer {
		return v
	}
	if v.IsNil() {
		v.Set(reflect.New(v.Type().Elem()))
	}
	return v.Elem()
}

func keyOf(field reflect.StructField) string {
	key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	return key
}

// fieldsOf maps a section's keys to field indexes.
func fieldsOf(t reflect.Type) map[string][]int {
	fields := map[string][]int{}
	for _, field := range reflect.VisibleFields(t) {
		if !field.Anonymous {
			fields[keyOf(field)] = field.Index
		}
	}
	return fields
}

func (d *decoder) decode(n *yaml.Node, v reflect.Value, path string) error {
	if d.nodes++; d.nodes > maxNodes {
		return problemf("", "aliases expand to more than %d values", maxNodes)
	}
	if n = resolve(n); isNull(n) && n.Value != "" { // "null" or "~"
		if v.Kind() == reflect.Pointer {
			v.SetZero()
		}
		return nil
	}
	v = filled(v)
	switch {
	case v.Kind() == reflect.Slice:
		return d.decodeList(n, v, path)
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[Rate]():
		return d.decodeSection(n, v, path, 0)
	case n.Kind != yaml.ScalarNode:
		return problemf(path, "expected one value, not a list or a section (text that starts with [ or { needs quotes)")
	case (path == "mode" || strings.HasSuffix(path, ".mode")) && strings.TrimSpace(n.Value) == "":
		// A template that lost its value must not turn a hard rule to warn.
		return problemf(path, "has no value: write warn or hard, or remove the key")
	}
	if err := decodeScalar(n, v); err != nil {
		return problemf(path, "%v", err)
	}
	return nil
}

func (d *decoder) decodeSection(n *yaml.Node, v reflect.Value, path string, merges int) error {
	switch {
	case isNull(n):
		return nil
	case n.Kind == yaml.ScalarNode:
		return &problem{path: path, line: n.Line, cause: fmt.Sprintf("expected settings as \"key: value\", not %.40q", n.Value)}
	case n.Kind != yaml.MappingNode:
		return &problem{path: path, line: n.Line, cause: "expected settings as \"key: value\", not a list"}
	}
	if name := member(n, "name"); name != nil && merges == 0 && v.Type() == reflect.TypeFor[Rule]() {
		d.names[path] = resolve(name).Value
	}
	if err := d.merge(member(n, "<<"), v, path, merges); err != nil {
		return err
	}
	fields, seen := fieldsOf(v.Type()), map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key := n.Content[i]
		name := strings.ToLower(strings.TrimSpace(key.Value))
		if first, ok := seen[name]; ok {
			return &problem{path: join(path, name), line: key.Line, cause: fmt.Sprintf("repeated key: line %d already sets it", first)}
		}
		if seen[name] = key.Line; name == "<<" {
			continue
		}
		if fields[name] == nil {
			if number, ok := splitNumber(n, i); ok {
				return &problem{path: join(path, n.Content[i-2].Value), line: key.Line,
					cause: fmt.Sprintf("%.40q has a comma: use a point for decimals (1.5Gi) and no thousands separator", number)}
			}
			return &problem{path: path, line: key.Line, cause: unknownKey(key.Value, fields)}
		}
		d.lines[join(path, name)] = key.Line
		if err := d.decode(n.Content[i+1], v.FieldByIndex(fields[name]), join(path, name)); err != nil {
			return err
		}
	}
	return nil
}

// splitNumber reports whether the key at i is the tail of the number before
// it. Between braces, YAML reads "1,5Gi" as the value 1 and a key "5Gi".
func splitNumber(mapping *yaml.Node, i int) (number string, ok bool) {
	if i == 0 || mapping.Style != yaml.FlowStyle || !isNull(mapping.Content[i+1]) {
		return "", false
	}
	number = mapping.Content[i-1].Value + "," + mapping.Content[i].Value
	return number, commaNumber.MatchString(number)
}

var commaNumber = regexp.MustCompile(`^\d+,\d`)

// merge applies YAML's "<<", which the section's own keys then beat.
func (d *decoder) merge(n *yaml.Node, v reflect.Value, path string, depth int) error {
	if n == nil {
		return nil
	}
	sources := []*yaml.Node{n}
	if n = resolve(n); n.Kind == yaml.SequenceNode {
		sources = n.Content
	}
	for i := len(sources) - 1; i >= 0; i-- { // the first source wins
		if d.nodes++; depth == maxMergeDepth || d.nodes > maxNodes {
			return &problem{path: path, line: n.Line, cause: "<< is nested too deeply"}
		}
		if err := d.decodeSection(resolve(sources[i]), v, path, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// decodeList also takes a single entry without its brackets.
func (d *decoder) decodeList(n *yaml.Node, v reflect.Value, path string) error {
	items := []*yaml.Node{n}
	switch {
	case isNull(n):
		items = nil
	case n.Kind == yaml.SequenceNode:
		items = n.Content
	case n.Kind == yaml.ScalarNode && strings.Contains(n.Value, ","):
		// A comma may be part of a key, but not of an endpoint or a resource.
		if key := path[strings.LastIndex(path, ".")+1:]; key == "prefixes" || key == "prefix" || key == "except" {
			return problemf(path, `%q could be one prefix or several: write a list, like ["/a/", "/b/"]`, n.Value)
		}
		items = nil
		for text := range strings.SplitSeq(n.Value, ",") {
			items = append(items, scalarNode(strings.TrimSpace(text), n.Line))
		}
	}
	v.SetZero()
	v.Grow(len(items))
	v.SetLen(len(items))
	for i, entry := range items {
		d.lines[item(path, i)] = entry.Line
		if isNull(resolve(entry)) {
			return problemf(item(path, i), "the entry is empty")
		}
		if err := d.decode(entry, v.Index(i), item(path, i)); err != nil {
			return err
		}
	}
	return nil
}

func decodeScalar(n *yaml.Node, v reflect.Value) error {
	text := n.Value
	if n.Style == 0 {
		text = strings.TrimSpace(text) // YAML itself keeps no-break spaces
		if strings.IndexAny(text, "“”‘’„«") == 0 {
			return fmt.Errorf("%s is in typographic quotes: use plain ones", text)
		}
	}
	if text == "" && v.Kind() != reflect.String {
		return errors.New("has no value: give one or remove the key")
	}
	switch target := v.Addr().Interface().(type) {
	case *string:
		if n.Tag == "!!binary" {
			return n.Decode(target)
		}
		*target = text
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		var err error
		*target, err = ParseDuration(text)
		return err
	case *bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			*target = true
		case "false", "no", "off", "0":
			*target = false
		default:
			return fmt.Errorf("%q is not true or false", text)
		}
	default:
		count, err := parseCount(text)
		if err != nil {
			return err
		}
		if v.OverflowInt(count) {
			return fmt.Errorf("%q is too large", text)
		}
		v.SetInt(count)
	}
	return nil
}

func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 10, 64)
	switch {
	case n < 0:
		return 0, fmt.Errorf("%q is negative", text)
	case n > maxSize:
		return 0, fmt.Errorf("%q is too large", text)
	case err != nil:
		return 0, fmt.Errorf("%q is not a whole number: write digits only, like 50000", text)
	}
	return n, nil
}
