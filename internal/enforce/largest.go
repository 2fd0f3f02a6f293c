package enforce

import (
	"bytes"
	"slices"
	"sort"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// KeySize is a key and its size.
type KeySize struct {
	Key  []byte
	Size int64
}

// Largest returns up to n of the group's largest keys; the group "" is all keys,
// and a name that ends in a slash is every group below it.
// It walks a clone of the whole ledger.
func (e *Enforcer) Largest(group string, n int) []KeySize {
	if n <= 0 {
		return nil
	}
	index, _ := e.cloneIndex()
	rules := e.Policy().Rules
	name := []byte(group)
	below := bytes.HasSuffix(name, []byte("/"))
	inGroup := func(m keyspace.Match) bool {
		return bytes.HasPrefix(m.Group, name) && (below || len(m.Group) == len(name))
	}
	var buf keyspace.Matches
	var largest []KeySize
	var worker nap.Worker
	for key, entry := range index.Range(nil, nil) {
		worker.Step()
		if len(largest) == n && entry.Size <= largest[n-1].Size {
			continue
		}
		if group == "" || slices.ContainsFunc(rules.GroupsOf(key, &buf), inGroup) {
			at := sort.Search(len(largest), func(i int) bool { return largest[i].Size < entry.Size })
			largest = slices.Insert(largest[:min(len(largest), n-1)], at, KeySize{bytes.Clone(key), entry.Size})
		}
	}
	return largest
}
