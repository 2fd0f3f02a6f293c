package config

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-viper/mapstructure/v2"
	"go.yaml.in/yaml/v3"
)

// setting is a part of the file that is yet to be decoded.
type setting struct {
	*yaml.Node
	path   string // "quotas[2].max_bytes"
	origin string // the variable or flag that gave it, if not the file
	merges int    // how many "<<" led to this section
}

// decoder lets mapstructure fill the schema's structs, and hands it the file
// one level at a time. On the way it notes where each setting came from, so
// that a fault found later can be given its line. A map of the whole file
// would have lost the lines, repeated keys, and each number as it was written.
type decoder struct {
	file         string
	lines        map[string]int    // by path
	origins      map[string]string // by path: the variable or flag that beat the file
	names        map[string]string // "quotas[2]" → the rule's name
	values, text int               // how many values, and bytes of them, so far
	fault        error             // the first; nothing is decoded after it
}

func newDecoder(file string) *decoder {
	return &decoder{file: file, lines: map[string]int{}, origins: map[string]string{}, names: map[string]string{}}
}

// decode fills what target points to from a setting, or from nested maps of settings.
func (d *decoder) decode(input, target any) error {
	filler, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{Result: target, TagName: "yaml", SquashTagOption: "inline",
		DecodeHook: func(from, to reflect.Value) (value any, _ error) {
			s, ok := from.Interface().(setting)
			if !ok {
				return from.Interface(), nil
			}
			if d.fault == nil {
				if value, d.fault = d.unfold(s, to); d.fault == nil {
					return value, nil
				}
			}
			return nil, nil
		}})
	if err == nil {
		err = filler.Decode(input)
	}
	return cmp.Or(d.fault, err)
}

// unfold returns what s gives a field like to, or nil to leave the field alone.
func (d *decoder) unfold(s setting, to reflect.Value) (any, error) {
	if s.Node = resolve(s.Node); s.origin != "" {
		d.origins[s.path] = s.origin
	}
	if to.Kind() != reflect.Pointer { // what it points to comes next
		d.values, d.text = d.values+1, d.text+len(s.Value)
	}
	switch null := isNull(s.Node) && s.Value != ""; { // "null" or "~", as opposed to nothing
	case d.values > maxValues || d.text > maxText:
		return nil, problemf(s.path, "aliases expand to more than %d values or %s of text", maxValues, Size(maxText))
	case null:
		return nil, nil
	case to.Kind() == reflect.Pointer:
		return s, nil
	case to.Kind() == reflect.Slice:
		to.SetZero()
		return d.list(s)
	case to.Kind() == reflect.Struct && to.Type() != reflect.TypeFor[Rate]():
		return d.section(s, to)
	}
	value, err := s.scalar(to)
	if err != nil {
		return nil, problemf(s.path, "%v", err)
	}
	return value, nil
}

func (d *decoder) section(s setting, to reflect.Value) (map[string]any, error) {
	switch {
	case s.Kind != yaml.MappingNode && !isNull(s.Node):
		return nil, &problem{path: s.path, line: s.Line, cause: `expected settings as "key: value", not a list or one value`}
	case s.merges > maxMergeDepth:
		return nil, &problem{path: s.path, line: s.Line, cause: "<< is nested too deeply"}
	}
	if name := member(s.Node, "name"); name != nil && s.merges == 0 && to.Type() == reflect.TypeFor[Rule]() {
		d.names[s.path] = resolve(name).Value
	}
	// The section's own keys beat what "<<" merges in, and there the first source wins.
	for _, source := range slices.Backward(entries(member(s.Node, "<<"))) {
		if err := d.decode(setting{Node: source, path: s.path, merges: s.merges + 1}, to.Addr().Interface()); err != nil {
			return nil, err
		}
	}
	known, members := keysOf(to.Type()), map[string]any{}
	for pair := range slices.Chunk(s.Content, 2) {
		key, name := pair[0], strings.ToLower(strings.TrimSpace(pair[0].Value))
		path := join(s.path, name)
		if members[name] != nil {
			return nil, &problem{path: path, line: key.Line, cause: fmt.Sprintf("repeated key: line %d already sets it", d.lines[path])}
		}
		if known[name] == nil && name != "<<" {
			return nil, &problem{path: s.path, line: key.Line, cause: unknownKey(key.Value, known)}
		}
		// mapstructure would look through a pointer that a merge has set, and miss its null.
		if value := resolve(pair[1]); name != "<<" && known[name].Type.Kind() == reflect.Pointer && isNull(value) && value.Value != "" {
			to.FieldByIndex(known[name].Index).SetZero()
		}
		d.lines[path], members[name] = key.Line, setting{Node: pair[1], path: path}
	}
	return members, nil
}

// keysOf gives the field for each of a section's keys.
func keysOf(section reflect.Type) map[string]*reflect.StructField {
	keys := map[string]*reflect.StructField{}
	for _, field := range reflect.VisibleFields(section) {
		if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" {
			keys[key] = &field
		}
	}
	return keys
}

func (d *decoder) list(s setting) (list []setting, _ error) {
	items := entries(s.Node)
	if s.Kind == yaml.ScalarNode && strings.Contains(s.Value, ",") {
		// A comma may be part of a key, but not of an endpoint or a resource.
		if slices.Contains([]string{"prefixes", "prefix", "except"}, s.key()) {
			return nil, problemf(s.path, `%q could be one prefix or several: write a list, like ["/a/", "/b/"]`, s.Value)
		}
		items = convertAll(strings.Split(s.Value, ","), func(text string) *yaml.Node { return scalarNode(strings.TrimSpace(text), s.Line) })
	}
	for i, entry := range items {
		path := item(s.path, i)
		if d.lines[path] = entry.Line; isNull(resolve(entry)) {
			return nil, problemf(path, "the entry is empty")
		}
		list = append(list, setting{Node: entry, path: path})
	}
	return list, nil
}

func (s setting) key() string { return s.path[strings.LastIndex(s.path, ".")+1:] }

func (s setting) scalar(to reflect.Value) (any, error) {
	text := s.Value
	if s.Style == 0 {
		text = strings.TrimSpace(text) // YAML itself keeps no-break spaces
	}
	switch {
	case s.Kind != yaml.ScalarNode:
		return nil, errors.New("expected one value, not a list or a section (text that starts with [ or { needs quotes)")
	case s.Style == 0 && strings.IndexAny(text, "“”‘’„«") == 0:
		// It would be a valid prefix that selects nothing.
		return nil, fmt.Errorf("%s is in typographic quotes: use plain ones", text)
	case text == "" && to.Kind() != reflect.String, s.key() == "mode" && strings.TrimSpace(text) == "":
		// A template that lost its value must not turn a hard rule to warn.
		return nil, errors.New("has no value: give one or remove the key")
	}
	switch target := to.Addr().Interface().(type) {
	case *string:
		if s.Tag == "!!binary" {
			return nil, s.Decode(target)
		}
		return text, nil
	case encoding.TextUnmarshaler:
		return nil, target.UnmarshalText([]byte(text))
	case *time.Duration:
		return ParseDuration(text)
	case *bool:
		return parseSwitch(text)
	}
	return parseCount(text)
}
