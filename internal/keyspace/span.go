package keyspace

import (
	"bytes"
	"slices"
)

// MatchSpan is Match for the keys from start up to end, as etcd's range_end
// gives them. It returns the groups that the whole span lies in. Keys that a rule
// excepts from such a span do not take it out of the group.
func (r *Rules) MatchSpan(start, end []byte, buf *Matches) []Match {
	if len(end) == 0 {
		return r.Match(start, buf)
	}
	// The last byte stands for whatever may follow the prefix that all keys share.
	prefix := sharedPrefix(start, end)
	buf.probe = append(append(buf.probe[:0], prefix...), 0xff)
	buf.reset()
	r.trie.walk(buf.probe, 0, buf)
	buf.hits = slices.DeleteFunc(buf.hits, func(h hit) bool {
		return h.end > len(prefix) || h.rule.goesByNamespace() && h.rule.Kubernetes.Layout.read(buf.probe[h.end:]).Namespace == nil
	})
	for _, s := range r.ranges.find(start) {
		if slices.ContainsFunc(s.rule.Ranges, Range{string(start), string(end)}.within) {
			buf.hit(s, 0)
		}
	}
	return r.groups(buf.probe, buf)
}

func sharedPrefix(start, end []byte) []byte {
	n := 0
	for n < min(len(start), len(end)) && start[n] == end[n] {
		n++
	}
	switch {
	case string(end) == "\x00":
		return nil
	case n < len(start) && n == len(end)-1 && start[n]+1 == end[n]:
		return start[:n+1]
	}
	return start[:n]
}

// goesByNamespace reports whether the rule takes some namespaces and not others.
// A list of one resource type then spans it, since keys do not say whether the
// type has namespaces.
func (c *compiled) goesByNamespace() bool {
	k := c.Kubernetes
	return k != nil && (k.Scope != ScopeAll || len(k.Namespaces)+len(k.ExceptNamespaces) > 0)
}

// Urgent reports whether a control plane's life depends on how soon a call for
// key is answered: it is a lease, the health check or the compactor's marker.
func (r *Rules) Urgent(key []byte, buf *Matches) bool {
	switch resource := r.PseudoGroup(key, buf).Object.Resource; string(resource) {
	case "leases", "masterleases", "peerserverleases":
		return true
	case "health":
		return bytes.HasSuffix(key, resource)
	}
	return Exempt(key, 0)
}
