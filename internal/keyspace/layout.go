package keyspace

import (
	"bytes"
	"slices"
	"strings"
)

// Layout is how an API server arranges its keys below its root.
type Layout uint8

// The layouts.
const (
	LayoutKubernetes Layout = iota // RESOURCE/[NAMESPACE/]NAME
	// LayoutKCP is GROUP/RESOURCE/[SOURCE/]WORKSPACE/[NAMESPACE/]NAME. Each workspace
	// counts as a cluster, as if the rule's prefix had captured it.
	LayoutKCP
)

var layoutNames = []string{LayoutKubernetes: "", LayoutKCP: "kcp"}

// String gives "" for LayoutKubernetes, which is written by leaving the layout out.
func (l Layout) String() string { return layoutNames[l] }

// ParseLayout is the inverse of String. For other text it gives LayoutKubernetes and false.
func ParseLayout(text string) (Layout, bool) {
	i := slices.Index(layoutNames, text)
	return Layout(max(i, 0)), i >= 0
}

// reading is what a layout makes of the part of a key that follows the root.
type reading struct {
	Object
	named     bool   // something follows the resource, and the workspace if the layout has them
	workspace []byte // nil if there is none
	// The resource ends at resourceEnd. The slash before the namespace, or before
	// the name of an object that has none, is at head.
	resourceEnd, head int
}

func (l Layout) read(rest []byte) (r reading) {
	if l == LayoutKCP && !outsideWorkspaces(rest) {
		return readKCP(rest)
	}
	r.Object, r.named = ParseObject(rest)
	r.resourceEnd, r.head = len(r.Resource), len(r.Resource)
	return r
}

// outsideWorkspaces reports whether a key is the API server's own, as its health check is.
func outsideWorkspaces(rest []byte) bool {
	end := segmentEnd(rest, 0)
	return end == len(rest) || string(rest[:end]) == "masterleases" || string(rest[:end]) == "peerserverleases"
}

// readKCP spells a resource as kube-apiserver's keys do, with no group if it is
// built in. So classes, events and a rule's resources need not know the layout.
func readKCP(rest []byte) (r reading) {
	groupEnd := segmentEnd(rest, 0)
	r.resourceEnd = segmentEnd(rest, groupEnd+1)
	if r.Resource, r.head = rest[:r.resourceEnd], r.resourceEnd; builtInGroup(rest[:groupEnd]) {
		r.Resource = r.Resource[groupEnd+1:]
	}
	if len(r.Resource) == 0 || r.resourceEnd == len(rest) {
		return r
	}
	workspace, tail, named := bytes.Cut(rest[r.resourceEnd+1:], []byte("/"))
	if isSource(workspace) || bytes.Count(tail, []byte("/")) == 2 {
		workspace, tail, named = bytes.Cut(tail, []byte("/"))
	}
	if !named || len(workspace) == 0 {
		return r
	}
	r.named, r.workspace, r.head = true, workspace, len(rest)-len(tail)-1
	if namespace, name, found := bytes.Cut(tail, []byte("/")); found && len(namespace) > 0 && bytes.IndexByte(name, '/') < 0 {
		r.Namespace = namespace
	}
	return r
}

// isSource reports whether a segment says where a custom resource is defined: in
// its own workspace, or by the APIExport that has this SHA-256 for its identity.
// No workspace can pass for an identity, since a name's parts have at most 63 bytes.
func isSource(segment []byte) bool {
	return string(segment) == "customresources" || len(segment) == 64 && bytes.IndexByte(segment, ':') < 0
}

// builtInGroup reports whether kube-apiserver leaves an API group out of its keys.
func builtInGroup(group []byte) bool {
	switch string(group) {
	case "admissionregistration.k8s.io", "certificates.k8s.io", "coordination.k8s.io", "discovery.k8s.io", "events.k8s.io",
		"flowcontrol.apiserver.k8s.io", "networking.k8s.io", "node.k8s.io", "rbac.authorization.k8s.io", "resource.k8s.io",
		"scheduling.k8s.io", "storage.k8s.io":
		return true
	}
	return bytes.IndexByte(group, '.') < 0
}

// spelling turns the name that a user may give a resource into the one that read gives it.
func (l Layout) spelling(resource string) string {
	if l == LayoutKubernetes {
		return keySpelling(resource)
	}
	resource = strings.ToLower(resource)
	if group, bare, found := strings.Cut(resource, "/"); found && builtInGroup([]byte(group)) {
		return bare
	}
	return resource
}

// isResource reports whether read can give a resource this name.
func (l Layout) isResource(name string) bool {
	rest := name + "/namespace/name"
	if l == LayoutKCP && !strings.ContainsAny(name, "./") {
		rest = "core/" + rest
	}
	return string(l.read([]byte(rest)).Resource) == name
}

// SystemWorkspace reports whether kcp itself needs this workspace.
func SystemWorkspace(name string) bool { return name == "root" || strings.HasPrefix(name, "system:") }

// sparesWorkspace reports whether a group lies in a system workspace that no
// override spells out. Such a group stays in warn mode, as kube-system does: if
// system:bound-crds were full, no tenant could bind an API.
func (p Policy) sparesWorkspace(c *compiled, group, owner string) bool {
	if c.Kubernetes == nil || c.Kubernetes.Layout != LayoutKCP {
		return false
	}
	if segments := strings.Split(group, "/"); len(segments) <= c.captures || !SystemWorkspace(segments[c.captures]) {
		return false
	}
	spelledOut := func(name string) bool {
		_, stored := p.Stored[name]
		o := c.override(strings.TrimPrefix(name, c.Name+"/"), nil)
		return stored || o != nil && !isGlob(strings.Split(o.Match, "/")[c.captures-1])
	}
	return !spelledOut(group) && !spelledOut(owner)
}

// Root is where one prefix of a Kubernetes rule takes a key's root to end.
type Root struct {
	Rule   *Rule
	Prefix string // the pattern, with a final slash
	Length int
}

// RootsOf returns a Root for each prefix of a Kubernetes rule that key lies under.
func (r *Rules) RootsOf(key []byte) (roots []Root) {
	var buf Matches
	r.trie.walk(key, 0, &buf)
	for _, h := range buf.hits {
		if h.rule.Kubernetes != nil && !slices.Contains(buf.excepted, h.rule) {
			roots = append(roots, Root{h.rule.Rule, h.pattern.text, h.end})
		}
	}
	return roots
}
