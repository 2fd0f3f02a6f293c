package accounting

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// State is what a restart should not have to learn again.
type State struct {
	Index     *Index
	Revision  int64
	History   History // at Revision, or the zero History
	Tightness Tightness
	Floors    map[string]Floor                   // of hard Kubernetes groups that are over a limit
	Quotas    map[string]keyspace.NamespaceQuota // as last read from ResourceQuotas
	Labels    keyspace.Labels                    // as last read from Namespaces
}

// Floor is the level from which a group's reserve is measured.
type Floor struct {
	Level Usage
	Limit Usage // the limits under which Level was set; keyspace.NoLimit for none
}
