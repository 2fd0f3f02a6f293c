package accounting

import (
	"bytes"
	"iter"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// InNamespaces yields, each once, the keys that lie in the namespaces under the
// Kubernetes roots. A namespace has a run of keys in each resource type, so it
// costs one search for each of those, whatever else the index holds.
func (x *Index) InNamespaces(roots, namespaces []string) iter.Seq2[[]byte, Entry] {
	return func(yield func([]byte, Entry) bool) {
		var prefixes []string
		for _, root := range slices.Compact(slices.Sorted(slices.Values(roots))) {
			for resource := range x.resources(root) {
				for _, namespace := range namespaces {
					if prefix := resource + namespace + "/"; x.first([]byte(prefix), prefix) != nil {
						prefixes = append(prefixes, prefix)
					}
				}
			}
		}
		slices.Sort(prefixes)
		outer := ""
		for _, prefix := range prefixes {
			if outer != "" && strings.HasPrefix(prefix, outer) { // one root lies within another
				continue
			}
			outer = prefix
			for key, entry := range x.Range([]byte(prefix), pastSlash(prefix)) {
				if !yield(key, entry) {
					return
				}
			}
		}
	}
}

// resources yields the prefix, with its final slash, of each resource type under root.
func (x *Index) resources(root string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for key := x.first([]byte(root), root); key != nil; {
			next := append(slices.Clip(key), 0)
			if object, named := keyspace.ParseObject(key[len(root):]); named {
				prefix := root + string(object.Resource) + "/"
				if next = pastSlash(prefix); !yield(prefix) {
					return
				}
			}
			key = x.first(next, root)
		}
	}
}

// first returns the first key from start on if it has the prefix, or else nil.
func (x *Index) first(start []byte, prefix string) []byte {
	for key := range x.Range(start, nil) {
		if bytes.HasPrefix(key, []byte(prefix)) {
			return key
		}
		break
	}
	return nil
}

// pastSlash returns the end of the keys that have a prefix which ends in a slash.
func pastSlash(prefix string) []byte { return append([]byte(prefix[:len(prefix)-1]), '/'+1) }
