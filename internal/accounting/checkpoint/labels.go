package checkpoint

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// A labels record holds a count, and then the namespaces whose labels have
// changed. Each is its name, a count, and the key and value of every label that
// it now has. A count of 0 takes the namespace out.

// labels writes what turns saved into now, if they differ.
func (e *encoder) labels(saved, now keyspace.Labels) {
	changed := keyspace.Labels{}
	for _, namespace := range saved.Changed(now) {
		changed[namespace] = now[namespace]
	}
	if len(changed) == 0 {
		return
	}
	encodeGroups(e, recordLabels, changed, func(set map[string]string) {
		encodeMap(e, set, e.text)
	})
}

// labels reads a record, and returns all with its changes.
func (d *decoder) labels(all keyspace.Labels) keyspace.Labels {
	if all == nil {
		all = keyspace.Labels{}
	}
	text := func() string { return string(d.appendString(nil)) }
	for namespace, set := range decodeGroups(d, func() map[string]string { return decodeGroups(d, text) }) {
		if all[namespace] = set; len(set) == 0 {
			delete(all, namespace)
		}
	}
	return all
}
