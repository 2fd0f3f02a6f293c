package keyspace

import (
	"fmt"
	"slices"
	"strings"
)

// wildcard is how a parsed pattern spells both "*" and "{name}".
const wildcard = "*"

// pattern is a parsed prefix.
type pattern struct {
	text     string
	segments []string       // a literal last segment need only begin the key's
	captures map[string]int // name → index in segments
	names    []string       // of the captures, left to right
}

func parsePattern(text string) (pattern, error) {
	p := pattern{text: text, segments: strings.Split(text, "/"), captures: map[string]int{}}
	for i, segment := range p.segments {
		if segment == wildcard || !strings.ContainsAny(segment, "{}*") {
			continue
		}
		name, opened := strings.CutPrefix(segment, "{")
		name, closed := strings.CutSuffix(name, "}")
		if !opened || !closed || !validName(name) {
			return p, fmt.Errorf("in %q, * and {name} must each be a whole segment, as in /t/{tenant}/", text)
		}
		if _, seen := p.captures[name]; seen {
			return p, fmt.Errorf("%q captures {%s} twice", text, name)
		}
		p.segments[i], p.captures[name] = wildcard, i
		p.names = append(p.names, name)
	}
	return p, nil
}

func validName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	})
}

// covers reports whether p matches every key that o matches.
func (p pattern) covers(o pattern) bool {
	if len(p.segments) > len(o.segments) {
		return false
	}
	for i, segment := range p.segments {
		other := o.segments[i]
		switch {
		case segment == wildcard:
			if other == "" {
				return false
			}
		case i == len(p.segments)-1:
			if !strings.HasPrefix(other, segment) {
				return false
			}
		case segment != other:
			return false
		}
	}
	return true
}

// coversRange reports whether p is a plain prefix that holds all of r.
func (p pattern) coversRange(r Range) bool {
	if slices.Contains(p.segments, wildcard) || !strings.HasPrefix(r.Start, p.text) {
		return false
	}
	end := []byte(p.text)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) == 0 {
		return true
	}
	end[len(end)-1]++
	return !r.open() && r.End <= string(end)
}
