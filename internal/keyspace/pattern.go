package keyspace

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// pattern is a parsed prefix: literals, with a wildcard between each two. Both
// "*" and "{name}" are wildcards. In a literal, "{%FD}" is the byte 0xFD.
//
// A wildcard takes at least one byte. It ends at its stop, which is the first
// character of the literal after it, or at a slash if that comes sooner. It never
// tries a later stop, so a key matches in one way only and with no backtracking.
type pattern struct {
	text     string
	literals []string       // only the first and the last can be empty
	stops    [][]byte       // stops[i] ends the wildcard that follows literals[i]
	captures map[string]int // name → index in stops
	names    []string       // of the captures, left to right
}

func parsePattern(text string) (pattern, error) {
	p := pattern{text: text, captures: map[string]int{}}
	for rest, previous := text, ""; ; {
		var literal string
		literal, rest = cutLiteral(rest)
		if p.addLiteral(literal); rest == "" {
			return p, nil
		}
		wildcard := "*"
		if rest[0] != '*' {
			name, _, closed := strings.Cut(rest[1:], "}")
			if rest[0] != '{' || !closed || !validName(name) {
				return p, fmt.Errorf("in %q, braces must enclose a name of letters, digits, '.', '_' and '-', as in /t/{tenant}/, or one byte, as in {%%FD}", text)
			}
			if _, seen := p.captures[name]; seen {
				return p, fmt.Errorf("%q captures {%s} twice", text, name)
			}
			wildcard, p.captures[name], p.names = "{"+name+"}", len(p.stops), append(p.names, name)
		}
		if literal == "" && previous != "" {
			return p, fmt.Errorf("in %q, nothing stands between %s and %s, so the first has no end: put the character that separates them in keys between them",
				text, previous, wildcard)
		}
		rest, previous = rest[len(wildcard):], wildcard
	}
}

// cutLiteral returns the bytes that text spells up to its first wildcard or stray brace.
func cutLiteral(text string) (literal, rest string) {
	const spelled = len("{%FD}")
	var out []byte
	for {
		at := strings.IndexAny(text, "{}*")
		if at < 0 {
			at = len(text)
		}
		out, text = append(out, text[:at]...), text[at:]
		if len(text) < spelled || text[:2] != "{%" || text[spelled-1] != '}' {
			return string(out), text
		}
		b, err := hex.DecodeString(text[2 : spelled-1])
		if err != nil {
			return string(out), text
		}
		out, text = append(out, b...), text[spelled:]
	}
}

// Literal returns the pattern that matches just the keys that begin with prefix.
func Literal(prefix string) string {
	var out strings.Builder
	for prefix != "" {
		r, n := utf8.DecodeRuneInString(prefix)
		if unicode.IsPrint(r) && !strings.ContainsRune("{}*\uFFFD", r) {
			out.WriteRune(r)
		} else {
			n = 1
			fmt.Fprintf(&out, "{%%%02X}", prefix[0])
		}
		prefix = prefix[n:]
	}
	return out.String()
}

func (p *pattern) addLiteral(literal string) {
	if len(p.literals) > 0 {
		stop := []byte{'/'}
		if _, n := utf8.DecodeRuneInString(literal); n > 0 {
			stop = []byte(literal[:n])
		}
		p.stops = append(p.stops, stop)
	}
	p.literals = append(p.literals, literal)
}

// wildcardEnd returns where a wildcard that begins at key[at] ends.
func wildcardEnd(key []byte, at int, stop []byte) int {
	if stop[0] != '/' {
		if i := bytes.Index(key[at:], stop); i >= 0 {
			key = key[:at+i]
		}
	}
	return segmentEnd(key, at)
}

// taken returns what the nth wildcard takes of a key that p matches.
func (p *pattern) taken(key []byte, n int) []byte {
	var start, end int
	for i, stop := range p.stops[:n+1] {
		start = end + len(p.literals[i])
		end = wildcardEnd(key, start, stop)
	}
	return key[start:end]
}

func validName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	})
}

// covers reports whether p matches every key that o matches. It matches p against
// o itself, where a wildcard of o can only be swallowed by one of p's.
func (p *pattern) covers(o *pattern) bool {
	rest, ok := strings.CutPrefix(o.literals[0], p.literals[0])
	passed := 0 // of o's wildcards
	for i := 0; ok && i < len(p.stops); i++ {
		stop := p.stops[i]
		end := wildcardEnd([]byte(rest), 0, stop)
		empty := end == 0
		for end == len(rest) && passed < len(o.stops) {
			if stop[0] != '/' && !bytes.Equal(stop, o.stops[passed]) {
				return false // o's wildcard may hold the stop
			}
			passed++
			rest, empty = o.literals[passed], false
			end = wildcardEnd([]byte(rest), 0, stop)
		}
		rest, ok = strings.CutPrefix(rest[end:], p.literals[i+1])
		ok = ok && !empty
	}
	return ok
}

// coversRange reports whether p is a plain prefix that holds all of r.
func (p *pattern) coversRange(r Range) bool {
	if len(p.stops) > 0 || !strings.HasPrefix(r.Start, p.literals[0]) {
		return false
	}
	end := []byte(p.literals[0])
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) == 0 {
		return true
	}
	end[len(end)-1]++
	return !r.open() && r.End <= string(end)
}
