package config

import (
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

// maxFileSize is room for tens of thousands of rules.
const maxFileSize = 8 << 20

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
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("read configuration: %w", err)
	}
	return LoadText(path, data, flags)
}

func readFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileSize+1))
}

// LoadText is Load for a file that has been read already.
func LoadText(path string, data []byte, flags *pflag.FlagSet) (*Config, error) {
	return newDecoder(path).config(data, overlay(flags))
}

// Parse reads and validates YAML or JSON, with no environment and no flags.
func Parse(data []byte) (*Config, error) { return newDecoder("").config(data, nil) }

// ParseRule reads and validates one rule in YAML or JSON.
func ParseRule(data []byte) (Rule, error) { return parsePart(data, (*Rule).validate) }

// ParseSettings reads and validates one set of limits in YAML or JSON.
func ParseSettings(data []byte) (Settings, error) {
	return parsePart(data, func(s *Settings) error { return s.validate("") })
}

func parsePart[T Rule | Settings](data []byte, validate func(*T) error) (none T, _ error) {
	root, err := parseYAML(data)
	if err != nil {
		return none, err
	}
	var part T
	if err := cmp.Or(newDecoder("").decode(setting{Node: root}, &part), validate(&part)); err != nil {
		return none, err
	}
	return part, nil
}

func (d *decoder) config(data []byte, overlay map[string]any) (*Config, error) {
	if len(data) > maxFileSize {
		return nil, d.locate(problemf("", "the configuration is larger than %s", Size(maxFileSize)))
	}
	parse := parseYAML
	if strings.EqualFold(filepath.Ext(d.file), ".toml") {
		parse = parseTOML
	}
	root, err := parse(data)
	if err != nil {
		return nil, d.locate(err)
	}
	c := Default()
	if err := cmp.Or(takeVersion(root), d.decode(setting{Node: root}, c), d.decode(overlay, c), c.validate()); err != nil {
		return nil, d.locate(err)
	}
	return c, nil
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
			paths = append(paths, settingPaths(field, join(path, key))...)
		}
	case path != "quotas":
		return []string{path}
	}
	return paths
}
