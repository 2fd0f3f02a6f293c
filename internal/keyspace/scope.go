package keyspace

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unsafe"
)

// Scope is the objects that a Kubernetes rule takes, by whether they have a namespace.
type Scope uint8

// The scopes.
const (
	ScopeAll Scope = iota
	ScopeNamespaced
	ScopeCluster
)

var scopeNames = []string{ScopeAll: "", ScopeNamespaced: "namespaced", ScopeCluster: "cluster"}

// String gives "" for ScopeAll, which is written by leaving the scope out.
func (s Scope) String() string { return scopeNames[s] }

// ParseScope is the inverse of String. For other text it gives ScopeAll and false.
func ParseScope(text string) (Scope, bool) {
	i := slices.Index(scopeNames, text)
	return Scope(max(i, 0)), i >= 0
}

// namespaceSet is a list of names and globs. A long list of names costs no more
// than a short one.
type namespaceSet struct {
	names map[string]bool
	globs []string
}

// maxNamespaceGlobs bounds the time that a rule adds to every write.
const maxNamespaceGlobs = 100

func (s *namespaceSet) has(namespace []byte) bool {
	if s.names[string(namespace)] {
		return true
	}
	name := unsafe.String(unsafe.SliceData(namespace), len(namespace)) // path.Match does not keep it
	for _, glob := range s.globs {
		if ok, _ := path.Match(glob, name); ok { // Compile has checked the syntax
			return true
		}
	}
	return false
}

// inScope reports whether the rule takes the objects of a namespace, or with nil
// the cluster-scoped ones.
func (c *compiled) inScope(namespace []byte) bool {
	scope := c.Kubernetes.Scope
	if namespace == nil {
		return scope != ScopeNamespaced && c.namespaces == nil
	}
	return scope != ScopeCluster && (c.namespaces == nil || c.namespaces.has(namespace)) &&
		(c.exceptNamespaces == nil || !c.exceptNamespaces.has(namespace))
}

// takesAll reports whether every key under the prefixes is in one of the rule's groups.
func (k *Kubernetes) takesAll() bool {
	return !k.Per.byNamespace() && k.Scope == ScopeAll &&
		len(k.Resources)+len(k.ExceptResources)+len(k.Namespaces)+len(k.ExceptNamespaces) == 0
}

func (c *compiled) compileScope() (err error) {
	k := c.Kubernetes
	if c.namespaces, err = c.namespaceSet("kubernetes.namespaces", k.Namespaces); err != nil {
		return err
	}
	if c.exceptNamespaces, err = c.namespaceSet("kubernetes.except_namespaces", k.ExceptNamespaces); err != nil {
		return err
	}
	leftOut := func(name string) bool {
		return slices.Contains(k.ExceptNamespaces, name) || slices.Contains(k.ExceptNamespaces, "*") ||
			!isGlob(name) && !c.inScope([]byte(name))
	}
	switch {
	case k.Scope == ScopeCluster && k.Per.byNamespace():
		return c.fail("kubernetes.scope", fmt.Errorf(`"cluster" cannot be combined with per: %s, since such objects have no namespace: write per: resource or per: cluster`, k.Per))
	case k.Scope == ScopeCluster && len(k.Namespaces)+len(k.ExceptNamespaces) > 0:
		return c.fail("kubernetes.scope", errors.New(`"cluster" cannot be combined with namespaces or except_namespaces, since such objects have no namespace`))
	case len(k.Namespaces) > 0 && !slices.ContainsFunc(k.Namespaces, func(name string) bool { return !leftOut(name) }),
		leftOut("*") && (k.Scope == ScopeNamespaced || k.Per.byNamespace()):
		return c.fail("kubernetes.except_namespaces", errors.New("the rule can match nothing: all of its namespaces are left out"))
	}
	return nil
}

func (c *compiled) namespaceSet(field string, list []string) (*namespaceSet, error) {
	if len(list) == 0 {
		return nil, nil
	}
	set := &namespaceSet{names: map[string]bool{}}
	foreign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && !strings.ContainsRune(`-*?[]^`, r)
	}
	for i, text := range list {
		switch _, syntax := path.Match(text, ""); {
		case syntax != nil:
			return nil, c.fail(item(field, i), fmt.Errorf("%q is not a valid glob", text))
		case text == "" || strings.ContainsFunc(text, foreign):
			return nil, c.fail(item(field, i), fmt.Errorf("%q can match nothing: a namespace's name is made of lower-case letters, digits and '-'", text))
		case !isGlob(text):
			set.names[text] = true
		case len(set.globs) == maxNamespaceGlobs:
			return nil, c.fail(item(field, i), fmt.Errorf("more than %d globs: only plain names may be more", maxNamespaceGlobs))
		default:
			set.globs = append(set.globs, text)
		}
	}
	return set, nil
}
