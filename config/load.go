package config

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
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
	if path == "" {
		return LoadText("", nil, flags)
	}
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("read configuration: %w", err)
	}
	return LoadText(path, data, flags)
}

// LoadText is Load for a file that has been read already.
func LoadText(path string, data []byte, flags *pflag.FlagSet) (*Config, error) {
	c, d := Default(), newDecoder(path)
	if err := d.decodeFile(data, c); err != nil {
		return nil, err
	}
	if err := d.overlay(c, flags); err != nil {
		return nil, err
	}
	if err := d.locate(c.validate()); err != nil {
		return nil, err
	}
	return c, nil
}

// Parse reads and validates YAML or JSON, with no environment and no flags.
func Parse(data []byte) (*Config, error) {
	c, d := Default(), newDecoder("")
	if err := d.decodeFile(data, c); err != nil {
		return nil, err
	}
	if err := d.locate(c.validate()); err != nil {
		return nil, err
	}
	return c, nil
}

// ParseRule reads and validates one rule in YAML or JSON.
func ParseRule(data []byte) (Rule, error) {
	var r Rule
	if err := decodePart(data, reflect.ValueOf(&r).Elem()); err != nil {
		return Rule{}, err
	}
	if err := r.validate(); err != nil {
		return Rule{}, err
	}
	return r, nil
}

// ParseSettings reads and validates one set of limits in YAML or JSON.
func ParseSettings(data []byte) (Settings, error) {
	var s Settings
	if err := decodePart(data, reflect.ValueOf(&s).Elem()); err != nil {
		return Settings{}, err
	}
	if err := s.validate(""); err != nil {
		return Settings{}, err
	}
	return s, nil
}

func decodePart(data []byte, into reflect.Value) error {
	root, err := parseYAML(data)
	if err != nil {
		return err
	}
	return newDecoder("").decode(root, into, "")
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileSize+1))
}

func (d *decoder) decodeFile(data []byte, c *Config) error {
	if len(data) > maxFileSize {
		return d.locate(problemf("", "the configuration is larger than %s", Size(maxFileSize)))
	}
	parse := parseYAML
	if strings.EqualFold(filepath.Ext(d.file), ".toml") {
		parse = parseTOML
	}
	root, err := parse(data)
	if err == nil {
		err = takeVersion(root)
	}
	if err == nil {
		err = d.decode(root, reflect.ValueOf(c).Elem(), "")
	}
	return d.locate(err)
}

// takeVersion checks and removes the "version" key. It comes before all else,
// since a newer file would otherwise fail on some key it introduced.
func takeVersion(root *yaml.Node) error {
	seen := false
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); {
		key, value := root.Content[i], root.Content[i+1]
		if !strings.EqualFold(key.Value, "version") {
			i += 2
			continue
		}
		switch n, err := parseCount(value.Value); {
		case seen:
			return &problem{line: key.Line, path: "version", cause: "repeated key"}
		case err != nil || n == 0:
			return &problem{line: key.Line, path: "version", cause: fmt.Sprintf("%q is not a version: write %d", value.Value, version)}
		case n > version:
			return &problem{line: key.Line, path: "version",
				cause: fmt.Sprintf("the file is of version %d, and this quotaproxy reads up to version %d: upgrade quotaproxy", n, version)}
		}
		seen, root.Content = true, append(root.Content[:i], root.Content[i+2:]...)
	}
	return nil
}

// overlay applies the environment and the flags. Viper ranks those two; the
// file does not go through it, because it would lose lines and repeated keys.
func (d *decoder) overlay(c *Config, flags *pflag.FlagSet) error {
	v := viper.New()
	for _, path := range settingPaths(reflect.TypeFor[Config](), "") {
		origin := "QUOTAPROXY_" + strings.ToUpper(strings.ReplaceAll(path, ".", "_"))
		if err := v.BindEnv(path, origin); err != nil {
			return err
		}
		if flags != nil && flags.Changed(flagNames[path]) {
			origin = "--" + flagNames[path]
			if err := v.BindPFlag(path, flags.Lookup(flagNames[path])); err != nil {
				return err
			}
		}
		if !v.IsSet(path) {
			continue
		}
		text := v.GetString(path)
		if list, ok := v.Get(path).([]string); ok {
			text = strings.Join(list, ",")
		}
		field := reflect.ValueOf(c).Elem()
		for name := range strings.SplitSeq(path, ".") {
			field = filled(field)
			field = field.FieldByIndex(fieldsOf(field.Type())[name])
		}
		d.origins[path] = origin
		if err := d.decode(scalarNode(text, 0), field, path); err != nil {
			return d.locate(err)
		}
	}
	return nil
}

// settingPaths lists every setting that a variable can hold: all but the rules.
func settingPaths(t reflect.Type, parent string) []string {
	var paths []string
	for _, field := range reflect.VisibleFields(t) {
		path, t := join(parent, keyOf(field)), field.Type
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		switch {
		case t.Kind() == reflect.Struct:
			paths = append(paths, settingPaths(t, path)...)
		case path != "quotas":
			paths = append(paths, path)
		}
	}
	return paths
}
