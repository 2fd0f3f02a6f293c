package config

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

// A serving proxy loads the file, so nothing in it may take much memory or time.
// These limits leave room for tens of thousands of rules.
const (
	maxFileSize = 8 << 20
	// Aliases can make a small file expand without end, so these count each use.
	maxValues     = 1_000_000
	maxText       = 2 * maxFileSize
	maxMergeDepth = 16
)

// flagNames maps a setting to the flag of "serve" that sets it.
var flagNames = map[string]string{
	"listen":         "listen",
	"etcd.endpoints": "endpoints",
	"admin.listen":   "admin-listen",
	"data_dir":       "data-dir",
}

// Load reads and validates the configuration. Flags beat QUOTAPROXY_*
// variables, which beat the file. The file is TOML if its name ends in .toml,
// and otherwise YAML or JSON. An empty path means no file; flags may be nil.
func Load(path string, flags *pflag.FlagSet) (*Config, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	return LoadText(path, data, flags)
}

// Read returns a file's text for LoadText, which refuses one that Read has cut short.
func Read(path string) (data []byte, err error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, maxFileSize+1))
	}
	if err != nil {
		return nil, fmt.Errorf("read configuration: %w", err)
	}
	return data, nil
}

// CheckNotEmpty fails on a text with nothing but space, comments and document marks.
// That is valid, but it is far more often what a failed writer has left than what was meant.
func CheckNotEmpty(path, text string) error {
	// Dropping NULs and byte order marks leaves enough of UTF-16 to tell.
	text = strings.NewReplacer("\x00", "", "\ufeff", "", "\xff\xfe", "", "\xfe\xff", "", "\r", "\n").Replace(text)
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line != "" && line != "---" && line != "..." {
			return nil
		}
	}
	return fmt.Errorf(`%s is empty: to have no rules, write "quotas: []"`, path)
}

// DataDirOutsideFile returns the data_dir that a flag or a variable gives, or "".
func DataDirOutsideFile(flags *pflag.FlagSet) string {
	if s, given := overlay(flags)["data_dir"].(setting); given {
		return s.Value
	}
	return ""
}

// LoadText is Load for a file that has been read already.
func LoadText(path string, data []byte, flags *pflag.FlagSet) (*Config, error) {
	return newDecoder(path).config(data, overlay(flags))
}

// Parse reads and validates YAML or JSON, with no environment and no flags.
func Parse(data []byte) (*Config, error) { return newDecoder("").config(data, nil) }

// ParseRule reads and validates one rule in YAML or JSON.
func ParseRule(data []byte) (Rule, error) {
	rules := make([]Rule, 1)
	err := newDecoder("").read(data, &rules[0])
	if err == nil {
		err = validateRules(rules, func(int) string { return "" })
	}
	if err != nil {
		return Rule{}, err
	}
	return rules[0], nil
}

// ParseSettings reads and validates one set of limits in YAML or JSON.
func ParseSettings(data []byte) (Settings, error) {
	var s Settings
	if err := cmp.Or(newDecoder("").read(data, &s), s.validate("")); err != nil {
		return Settings{}, err
	}
	return s, nil
}

func (d *decoder) config(data []byte, overlay map[string]any) (*Config, error) {
	c := Default()
	err := cmp.Or(d.read(data, c), d.decode(overlay, c))
	if err == nil {
		err = c.validate()
	}
	if err != nil {
		return nil, d.locate(err)
	}
	return c, nil
}

// read fills target, which is a *Config or a part of one.
func (d *decoder) read(data []byte, target any) error {
	if len(data) > maxFileSize {
		return problemf("", "the configuration is larger than %s", Size(maxFileSize))
	}
	// The parsers take hundreds of bytes for each value, and have no limit of their own.
	marks := 0
	for _, mark := range []string{"\n", "\r", ",", ".", "[", "{", "- ", "? "} {
		marks += bytes.Count(data, []byte(mark))
	}
	if marks > maxValues {
		return problemf("", "the configuration has more than %d line ends, commas, dots, brackets and list marks", maxValues)
	}
	parse := parseYAML
	if strings.EqualFold(filepath.Ext(d.file), ".toml") {
		parse = parseTOML
	}
	root, err := parse(data)
	if _, whole := target.(*Config); whole && err == nil {
		err = takeVersion(root)
	}
	if err != nil {
		return err
	}
	return d.decode(setting{Node: root}, target)
}

// takeVersion checks and removes the "version" key. It comes before all else,
// since a newer file would otherwise fail on some key it introduced.
func takeVersion(root *yaml.Node) error {
	value := member(root, "version")
	if value == nil || root.Kind != yaml.MappingNode {
		return nil
	}
	i := slices.Index(root.Content, value)
	root.Content = slices.Delete(root.Content, i-1, i+1)
	p := &problem{line: value.Line, path: "version"}
	switch n, err := parseCount(value.Value); {
	case err != nil || n == 0:
		p.cause = fmt.Sprintf("%q is not a version: write %d", value.Value, version)
	case n > version:
		p.cause = fmt.Sprintf("the file is of version %d, and this quotaproxy reads up to version %d: upgrade quotaproxy", n, version)
	case member(root, "version") != nil:
		p.cause = "repeated key"
	default:
		return nil
	}
	return p
}

// overlay returns the settings that variables and flags give, as viper ranks them.
func overlay(flags *pflag.FlagSet) map[string]any {
	v := viper.New()
	for _, path := range settingPaths(reflect.TypeFor[Config](), "") {
		origin := "QUOTAPROXY_" + strings.ToUpper(strings.ReplaceAll(path, ".", "_"))
		v.MustBindEnv(path, origin)
		if flags != nil && flags.Changed(flagNames[path]) {
			origin = "--" + flagNames[path]
			_ = v.BindPFlag(path, flags.Lookup(flagNames[path])) // fails only with no flag
		}
		if v.IsSet(path) {
			text := v.GetString(path)
			if list, ok := v.Get(path).([]string); ok {
				text = strings.Join(list, ",")
			}
			v.Set(path, setting{Node: scalarNode(text, 0), path: path, origin: origin})
		}
	}
	return v.AllSettings()
}

// settingPaths lists every setting that a variable can hold: all but the rules.
func settingPaths(t reflect.Type, path string) (paths []string) {
	switch {
	case t.Kind() == reflect.Pointer:
		return settingPaths(t.Elem(), path)
	case t.Kind() == reflect.Struct:
		for key, field := range keysOf(t) {
			paths = append(paths, settingPaths(field.Type, join(path, key))...)
		}
	case path != "quotas":
		return []string{path}
	}
	return paths
}
