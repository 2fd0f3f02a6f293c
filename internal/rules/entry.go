package rules

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// formatVersion is the version of the stored JSON.
const formatVersion = 1

// temporaryDir goes before the key of an entry that expires, so that the
// entry's lease cannot take a permanent one with it.
const temporaryDir = "temporary/"

// Kind is what an entry holds.
type Kind string

// The kinds of entry.
const (
	KindRule     Kind = "rule"
	KindOverride Kind = "override"
	KindMode     Kind = "mode" // every group is in warn mode
)

// Entry is one key under /quotaproxy/.
type Entry struct {
	Kind Kind
	// Rule is whole for KindRule. An override has only Settings and the Name of
	// its group or rule, and KindMode has only a Mode.
	keyspace.Rule
	// Expires is zero for a permanent entry. It is by the clock of whoever
	// wrote the entry, and only informs: the lease is what ends it.
	Expires time.Time
}

// Temporary reports whether the entry expires.
func (e Entry) Temporary() bool { return !e.Expires.IsZero() }

// Key is where the entry is stored.
func (e Entry) Key() string { return entryKey(e.Kind, e.Name, e.Temporary()) }

func entryKey(kind Kind, name string, temporary bool) string {
	key := keyspace.ReservedPrefix
	if temporary {
		key += temporaryDir
	}
	if kind == KindMode {
		return key + "mode"
	}
	return key + string(kind) + "s/" + name
}

// record is an entry's value in etcd.
type record struct {
	Version  int             `json:"version"`
	Rule     json.RawMessage `json:"rule,omitempty"`
	Settings json.RawMessage `json:"settings,omitempty"`
	Mode     string          `json:"mode,omitempty"`
	Expires  time.Time       `json:"expires,omitzero"`
}

// Value returns what is stored at Key. What a proxy would skip is an error
// here, and is never written.
func (e Entry) Value() (value []byte, err error) {
	r := record{Version: formatVersion, Expires: e.Expires}
	switch e.Kind {
	case KindRule:
		r.Rule, err = json.Marshal(config.NewRule(e.Rule))
	case KindOverride:
		r.Settings, err = json.Marshal(config.NewSettings(e.Settings))
	case KindMode:
		r.Mode = "warn"
	}
	if err = cmp.Or(err, checkUTF8(e.Rule)); err != nil {
		return nil, err
	}
	if value, err = json.Marshal(r); err == nil {
		_, err = decodeEntry(e.Key(), value)
	}
	return value, err
}

// checkUTF8 refuses selectors that JSON would silently alter.
func checkUTF8(r keyspace.Rule) error {
	texts := append(append([]string{}, r.Prefixes...), r.Except...)
	for _, keys := range r.Ranges {
		texts = append(texts, keys.Start, keys.End)
	}
	if r.Kubernetes != nil {
		texts = append(texts, r.Kubernetes.Prefixes...)
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return fmt.Errorf("%q is not UTF-8: in a prefix, spell such a byte like {%%FD}; such a range can only go in the configuration file", text)
		}
	}
	return nil
}

func decodeEntry(key string, value []byte) (Entry, error) {
	r, err := decodeRecord(value)
	if err != nil {
		return Entry{}, err
	}
	rest, temporary := strings.CutPrefix(strings.TrimPrefix(key, keyspace.ReservedPrefix), temporaryDir)
	if temporary == r.Expires.IsZero() {
		return Entry{}, errors.New(`"expires" belongs in every entry under temporary/, and in no other`)
	}
	switch dir, name, _ := strings.Cut(rest, "/"); {
	case rest == "mode" && r.Mode == "warn":
		return Entry{KindMode, keyspace.Rule{Settings: keyspace.Settings{Mode: new(keyspace.Warn)}}, r.Expires}, nil
	case dir == "rules" && r.Rule != nil:
		rule, err := config.ParseRule(r.Rule)
		if err == nil && rule.Name != name {
			err = fmt.Errorf("the rule is named %q, but its key says %q", rule.Name, name)
		}
		return Entry{KindRule, rule.Keyspace(), r.Expires}, err
	case dir == "overrides" && r.Settings != nil:
		settings, err := config.ParseSettings(r.Settings)
		return Entry{KindOverride, config.Rule{Name: name, Settings: settings}.Keyspace(), r.Expires}, cmp.Or(checkGroupName(name), err)
	}
	return Entry{}, errors.New(`expected "rule" at rules/NAME, "settings" at overrides/GROUP or "mode": "warn" at mode`)
}

func decodeRecord(value []byte) (record, error) {
	// The version first: a newer entry may have fields that this build lacks.
	var head struct {
		Version int `json:"version"`
	}
	var r record
	switch err := json.Unmarshal(value, &head); {
	case err != nil:
		return r, fmt.Errorf("not a JSON object with a version: %w", err)
	case head.Version < 1:
		return r, fmt.Errorf(`needs "version": %d`, formatVersion)
	case head.Version > formatVersion:
		return r, fmt.Errorf("the entry is of version %d, and this quotaproxy reads up to version %d: upgrade quotaproxy", head.Version, formatVersion)
	}
	strict := json.NewDecoder(bytes.NewReader(value))
	strict.DisallowUnknownFields()
	err := strict.Decode(&r)
	return r, err
}

func checkGroupName(name string) error {
	rule, _, _ := strings.Cut(name, "/")
	if _, err := keyspace.Compile([]keyspace.Rule{{Name: rule, Prefixes: []string{""}}}); err != nil {
		return errors.New("not a group's name, which starts with a rule's, like tenants/acme")
	}
	if strings.Contains(name, "*") {
		return fmt.Errorf("a stored override names one group, and this is a glob: the bare %q changes the limits of the whole rule", rule)
	}
	if plain := strings.ReplaceAll(name, "%", ""); keyspace.Escape([]byte(plain)) != plain || strings.Contains(name+"/", "//") {
		return errors.New("not a group's name: write it as `quotaproxy usage` prints it")
	}
	return nil
}
