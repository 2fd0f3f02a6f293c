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
	Kind     Kind             `json:"kind"`
	Name     string           `json:"name,omitempty"`     // of the rule or the group
	Rule     *config.Rule     `json:"rule,omitempty"`     // for KindRule
	Settings *config.Settings `json:"settings,omitempty"` // for KindOverride
	// Expires is zero for a permanent entry. It is by the clock of whoever
	// wrote the entry, and only informs: the lease is what ends it.
	Expires time.Time `json:"expires,omitzero"`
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

// encode returns the entry's value, and the entry as a proxy will read it.
// What a proxy would skip is an error here, and is never written.
func (e Entry) encode() ([]byte, Entry, error) {
	value, err := e.marshal()
	if err != nil {
		return nil, e, err
	}
	if e, err = decodeEntry(e.Key(), value); err != nil {
		return nil, e, err
	}
	value, err = e.marshal() // again, since reading turns "HARD" into "hard"
	return value, e, err
}

func (e Entry) marshal() (value []byte, err error) {
	r := record{Version: formatVersion, Expires: e.Expires}
	switch e.Kind {
	case KindRule:
		r.Rule, err = json.Marshal(e.Rule)
		err = cmp.Or(err, checkUTF8(e.Rule))
	case KindOverride:
		r.Settings, err = json.Marshal(e.Settings)
	case KindMode:
		r.Mode = "warn"
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(r)
}

// checkUTF8 refuses selectors that JSON would silently alter.
func checkUTF8(r *config.Rule) error {
	texts := append(append([]string{}, r.Prefixes...), r.Except...)
	for _, keys := range r.Ranges {
		texts = append(texts, keys.Start, keys.End)
	}
	if r.Kubernetes != nil {
		texts = append(texts, r.Kubernetes.Prefix...)
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return fmt.Errorf("%q is not UTF-8, so this rule can only go in the configuration file", text)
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
		return Entry{Kind: KindMode, Expires: r.Expires}, nil
	case dir == "rules" && r.Rule != nil:
		rule, err := config.ParseRule(r.Rule)
		if err == nil && rule.Name != name {
			err = fmt.Errorf("the rule is named %q, but its key says %q", rule.Name, name)
		}
		return Entry{Kind: KindRule, Name: name, Rule: &rule, Expires: r.Expires}, err
	case dir == "overrides" && r.Settings != nil:
		settings, err := config.ParseSettings(r.Settings)
		return Entry{Kind: KindOverride, Name: name, Settings: &settings, Expires: r.Expires}, cmp.Or(checkGroupName(name), err)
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

// overlay returns base with every setting that top has.
func overlay(base, top config.Settings) config.Settings {
	return config.Settings{
		Mode:         cmp.Or(top.Mode, base.Mode),
		MaxBytes:     cmp.Or(top.MaxBytes, base.MaxBytes),
		MaxKeys:      cmp.Or(top.MaxKeys, base.MaxKeys),
		MaxWriteRate: cmp.Or(top.MaxWriteRate, base.MaxWriteRate),
		WarnAt:       cmp.Or(top.WarnAt, base.WarnAt),
		Reserve:      cmp.Or(top.Reserve, base.Reserve),
	}
}
