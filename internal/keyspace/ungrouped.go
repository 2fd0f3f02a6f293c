package keyspace

import (
	"bytes"
	"slices"
	"strings"
)

// Ungrouped begins the name of each pseudo-group, in which the brake weighs the
// keys that are in no group. Kubernetes objects have one for each resource, such as
// "(ungrouped)/minions", and other keys one for each first segment of their path,
// such as "(ungrouped)/calico". A key with no path is in Ungrouped itself. No rule
// can have this name.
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
	_, object := r.Locate(key, buf)
	part := object.Resource
	if first, _, more := bytes.Cut(bytes.TrimPrefix(key, []byte("/")), []byte("/")); part == nil && more {
		part = first
	}
	if buf.names = append(buf.names[:0], Ungrouped...); len(part) > 0 {
		buf.names = appendEscaped(append(buf.names, '/'), part)
	}
	return Match{Group: slices.Clip(buf.names), Object: object}
}

// GroupsOf returns the groups of key, or else its pseudo-group. The result is valid
// until buf's next use.
func (r *Rules) GroupsOf(key []byte, buf *Matches) []Match {
	if len(r.Match(key, buf)) == 0 {
		buf.found = append(buf.found, r.PseudoGroup(key, buf))
	}
	return buf.found
}

// Locate returns the Kubernetes object that a key holds, and the root of its
// cluster. Both are empty for any other key. A workspace lies after the resource, so
// its root is the key up to the workspace's end, with the resource cut out. In
// either layout, root and resource are together as long as the prefix that the
// cluster's objects of that resource share. root is valid until buf's next use.
func (r *Rules) Locate(key []byte, buf *Matches) (root []byte, object Object) {
	length, layout, found := r.rootOf(key, buf)
	if !found {
		return nil, Object{}
	}
	rest := key[length:]
	o := layout.read(rest)
	if len(o.Resource) == 0 {
		return nil, Object{}
	}
	if o.head == len(o.Resource) {
		return key[:length], o.Object
	}
	buf.root = append(append(buf.root[:0], key[:length+o.resourceEnd-len(o.Resource)]...), rest[o.resourceEnd:o.head]...)
	return buf.root, o.Object
}

// ObjectOf returns the Kubernetes object that a key holds, whether or not a rule
// selects it, or the zero Object.
func (r *Rules) ObjectOf(key []byte) Object { return r.PseudoGroup(key, new(Matches)).Object }

// IsKubernetes reports whether key is kube-apiserver's, as far as the rules tell.
func (r *Rules) IsKubernetes(key []byte) bool {
	_, _, found := r.rootOf(key, new(Matches))
	return found || Exempt(key, 0)
}

// rootOf returns the length of the Kubernetes root that key begins with, and its layout.
func (r *Rules) rootOf(key []byte, buf *Matches) (length int, layout Layout, found bool) {
	if bytes.HasPrefix(key, []byte(ReservedPrefix)) {
		return 0, layout, false
	}
	buf.hits, buf.excepted = buf.hits[:0], buf.excepted[:0]
	r.trie.walk(key, 0, buf)
	for _, h := range buf.hits {
		if h.rule.Kubernetes != nil && !slices.Contains(buf.excepted, h.rule) {
			return h.end, h.rule.Kubernetes.Layout, true
		}
	}
	return len(defaultRoot), layout, bytes.HasPrefix(key, []byte(defaultRoot))
}
