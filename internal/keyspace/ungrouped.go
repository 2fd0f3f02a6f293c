package keyspace

import (
	"bytes"
	"slices"
	"strings"
)

// Ungrouped is the pseudo-group of the keys that are in no group and are not
// Kubernetes objects. Objects in no group have one pseudo-group for each
// resource, such as "(ungrouped)/minions". No rule can have this name.
const Ungrouped = "(ungrouped)"

const defaultRoot = "/registry/"

// IsPseudoGroup reports whether name is Ungrouped or a name below it.
func IsPseudoGroup(name string) bool {
	rest, found := strings.CutPrefix(name, Ungrouped)
	return found && (rest == "" || rest[0] == '/')
}

// PseudoGroup returns the pseudo-group of a key for which Match found no group.
// The key is a Kubernetes object if it lies under the root of a Kubernetes rule
// or under /registry/. The result is valid until buf's next use.
func (r *Rules) PseudoGroup(key []byte, buf *Matches) Match {
	var object Object
	buf.names = append(buf.names[:0], Ungrouped...)
	if root, found := r.rootOf(key, buf); found {
		if parsed, _ := ParseObject(key[root:]); len(parsed.Resource) > 0 {
			object = parsed
			buf.names = appendEscaped(append(buf.names, '/'), object.Resource)
		}
	}
	return Match{Group: slices.Clip(buf.names), Object: object}
}

// ObjectOf returns the Kubernetes object that a key holds, whether or not a rule
// selects it, or the zero Object.
func (r *Rules) ObjectOf(key []byte) Object { return r.PseudoGroup(key, new(Matches)).Object }

// IsKubernetes reports whether key is kube-apiserver's, as far as the rules tell.
func (r *Rules) IsKubernetes(key []byte) bool {
	_, found := r.rootOf(key, new(Matches))
	return found || Exempt(key, 0)
}

// rootOf returns the length of the Kubernetes root that key begins with.
func (r *Rules) rootOf(key []byte, buf *Matches) (length int, found bool) {
	if bytes.HasPrefix(key, []byte(ReservedPrefix)) {
		return 0, false
	}
	buf.hits, buf.excepted = buf.hits[:0], buf.excepted[:0]
	r.trie.walk(key, 0, buf)
	for _, h := range buf.hits {
		if h.rule.Kubernetes != nil && !slices.Contains(buf.excepted, h.rule) {
			return h.end, true
		}
	}
	return len(defaultRoot), bytes.HasPrefix(key, []byte(defaultRoot))
}
