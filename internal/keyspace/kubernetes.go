package keyspace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// events is both the resource and the last segment of its groups' names.
const events = "events"

// Object is what a key says about the Kubernetes object it holds. Both names
// are spelled as in the key, and alias it.
type Object struct {
	Resource  []byte // nil unless a Kubernetes rule matched
	Namespace []byte // nil if the object is cluster-scoped
	OwnEvent  bool   // it is named like an Event of the proxy's
}

// OwnEventPrefix begins the name of each Event that the proxy creates.
const OwnEventPrefix = "quotaproxy."

// SystemNamespace reports whether the control plane itself needs this namespace.
func SystemNamespace(name []byte) bool {
	switch string(name) {
	case "kube-system", "kube-node-lease", "kube-public":
		return true
	}
	return false
}

// Roots returns the prefixes with the slash that kube-apiserver puts after them.
func (k *Kubernetes) Roots() []string {
	if len(k.Prefixes) == 0 {
		return []string{defaultRoot}
	}
	roots := make([]string, len(k.Prefixes))
	for i, prefix := range k.Prefixes {
		// kube-apiserver also adds a missing leading slash.
		roots[i] = strings.TrimSuffix("/"+strings.Trim(prefix, "/"), "/") + "/"
	}
	return roots
}

func (c *compiled) splitsEvents() bool {
	k := c.Kubernetes
	return k != nil && k.Per.byNamespace() && !k.SharedEvents
}

// ParseObject reads what follows the root: RESOURCE/[NAMESPACE/]NAME. The
// resource takes two segments for an API group, services and OpenShift's
// oauth. named is false if nothing follows the resource.
func ParseObject(rest []byte) (object Object, named bool) {
	end := segmentEnd(rest, 0)
	first := rest[:end]
	if end < len(rest) && (bytes.IndexByte(first, '.') >= 0 || string(first) == "services" || string(first) == "oauth") {
		end = segmentEnd(rest, end+1)
	}
	object.Resource = rest[:end]
	if end == 0 || end == len(rest) {
		return object, false
	}
	if next := segmentEnd(rest, end+1); next > end+1 && next < len(rest) && segmentEnd(rest, next+1) == len(rest) {
		object.Namespace = rest[end+1 : next]
		object.OwnEvent = string(object.Resource) == events && bytes.HasPrefix(rest[next+1:], []byte(OwnEventPrefix))
	}
	return object, true
}

// selectObject applies a Kubernetes rule to a key whose root is key[:root].
// unit is the namespace or resource that the group's name follows from.
func (c *compiled) selectObject(key []byte, root int) (object reading, unit []byte, ok bool) {
	// "/{cluster}" must not take the stored rules for a cluster.
	if bytes.HasPrefix(key, []byte(ReservedPrefix)) {
		return object, nil, false
	}
	if object = c.Kubernetes.Layout.read(key[root:]); c.Kubernetes.Layout == LayoutKCP && object.workspace == nil {
		return object, nil, false
	}
	if c.resources != nil && !c.resources[string(object.Resource)] ||
		c.exceptResources != nil && c.exceptResources[string(object.Resource)] || !c.inScope(object.Namespace) {
		return object, nil, false
	}
	switch c.Kubernetes.Per {
	case PerNamespace, PerLabel:
		return object, object.Namespace, object.Namespace != nil
	case PerResource:
		return object, object.Resource, object.named
	}
	return object, nil, true
}

func (c *compiled) compileKubernetes() error {
	if c.Kubernetes == nil {
		return nil
	}
	return cmp.Or(c.compileResources(), c.compileScope(), c.compileLabel())
}

func (c *compiled) compileResources() (err error) {
	k := c.Kubernetes
	if c.resources, err = c.resourceSet("kubernetes.resources", k.Resources); err != nil {
		return err
	}
	if c.exceptResources, err = c.resourceSet("kubernetes.except_resources", k.ExceptResources); err != nil {
		return err
	}
	if len(k.Resources) > 0 && !slices.ContainsFunc(k.Resources, func(r string) bool { return !c.exceptResources[r] }) {
		return c.fail("kubernetes.except_resources", errors.New("the rule can match nothing: all of its resources are left out"))
	}
	return nil
}

func (c *compiled) resourceSet(field string, resources []string) (map[string]bool, error) {
	if len(resources) == 0 {
		return nil, nil
	}
	set := make(map[string]bool, len(resources))
	for i, resource := range resources {
		if spelling := c.Kubernetes.Layout.spelling(resource); spelling != resource {
			return nil, c.fail(item(field, i), fmt.Errorf("%q can match nothing: keys spell it %s", resource, spelling))
		}
		if !c.Kubernetes.Layout.isResource(resource) || resource == "" || strings.HasSuffix(resource, "/") || isGlob(resource) {
			return nil, c.fail(item(field, i), fmt.Errorf("%q can match nothing: write it as keys spell it, like pods or example.com/widgets", resource))
		}
		set[resource] = true
	}
	return set, nil
}

// keySpelling turns the names that kubectl uses into those that keys use.
func keySpelling(resource string) string {
	switch resource = strings.ToLower(resource); resource {
	case "nodes":
		return "minions"
	case "replicationcontrollers":
		return "controllers"
	case "ingresses":
		return "ingress"
	case "services":
		return "services/specs"
	case "endpoints":
		return "services/endpoints"
	}
	return resource
}
