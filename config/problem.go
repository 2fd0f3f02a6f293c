package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// problem is a fault in the configuration, before it is given a place.
type problem struct {
	path  string // "quotas[2].max_bytes"; "" for the whole file
	line  int    // 0 if the path must tell
	cause string
}

func problemf(path, format string, args ...any) error {
	return &problem{path: path, cause: fmt.Sprintf(format, args...)}
}

func (p *problem) Error() string { return joinNonEmpty(": ", p.path, p.cause) }

func join(parent, child string) string { return joinNonEmpty(".", parent, child) }

func item(list string, i int) string { return list + "[" + strconv.Itoa(i) + "]" }

func joinNonEmpty(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), separator)
}

// locate words a problem as `FILE:LINE: rule "NAME": FIELD: CAUSE`.
func (d *decoder) locate(err error) error {
	var p *problem
	if !errors.As(err, &p) {
		return err
	}
	line, origin := p.line, ""
	// A missing setting has no line, so the nearest section around it lends one.
	for path := p.path; path != "" && line == 0 && origin == ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		line, origin = d.lines[path], d.origins[path]
	}
	place := d.file
	switch {
	case origin != "":
		place = origin
	case line > 0 && d.file == "":
		place = "line " + strconv.Itoa(line)
	case line > 0:
		place += ":" + strconv.Itoa(line)
	}
	rule, field := "", p.path
	if entry, rest, _ := strings.Cut(p.path, "."); d.names[entry] != "" {
		rule, field = fmt.Sprintf("rule %q", d.names[entry]), rest
	}
	return errors.New(joinNonEmpty(": ", place, rule, field, p.cause))
}

// unknownKey explains a key that a section does not have.
func unknownKey(key string, known map[string]*reflect.StructField) string {
	key = fmt.Sprintf("%.64s", key)
	names := slices.Sorted(maps.Keys(known))
	distance := func(name string) int { return levenshtein.ComputeDistance(strings.ToLower(key), name) }
	nearest := slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= max(2, len(key)/3) {
		return fmt.Sprintf("unknown key %q: did you mean %q?", key, nearest)
	}
	return fmt.Sprintf("unknown key %q: the keys here are %s", key, strings.Join(names, ", "))
}
