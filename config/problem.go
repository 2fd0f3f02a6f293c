package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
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
func unknownKey(key string, known map[string][]int) string {
	names := slices.Sorted(maps.Keys(known))
	if name := nearest(key, names); name != "" {
		return fmt.Sprintf("unknown key %q: did you mean %q?", key, name)
	}
	return fmt.Sprintf("unknown key %.64q: the keys here are %s", key, strings.Join(names, ", "))
}

// nearest returns the candidate that word is most likely a slip for, or "".
func nearest(word string, candidates []string) string {
	if len(word) > 64 {
		return ""
	}
	best, least := "", max(2, len(word)/3)+1
	for _, candidate := range candidates {
		if d := editDistance(strings.ToLower(word), candidate); d < least && d < len(candidate) {
			best, least = candidate, d
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j+1]+1, row[j]+1)
		}
	}
	return row[len(b)]
}
