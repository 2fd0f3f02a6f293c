package config

// Rule is one entry under "quotas". It selects keys by Prefixes and Ranges, or
// by Kubernetes.
type Rule struct {
	Name string `json:"name" yaml:"name"`
	// Prefixes may use * and {name}, which end at the next literal character. Each value of {name} gets its own group.
	Prefixes []string `json:"prefixes,omitempty" yaml:"prefixes,omitempty,flow"`
	Ranges   []Range  `json:"ranges,omitempty" yaml:"ranges,omitempty,flow"`
	// Except lists prefixes that are left out.
	Except     []string    `json:"except,omitempty" yaml:"except,omitempty,flow"`
	Kubernetes *Kubernetes `json:"kubernetes,omitempty" yaml:"kubernetes,omitempty"`
	Settings   `yaml:",inline"`
	// Overrides are tried in order, and the first match wins.
	Overrides []Override `json:"overrides,omitempty" yaml:"overrides,omitempty"`
}

// Range is the keys from Start up to, but without, End.
type Range struct {
	Start string `json:"start" yaml:"start"`
	End   string `json:"end" yaml:"end"`
}

// Kubernetes selects keys by kube-apiserver's layout.
type Kubernetes struct {
	// Prefix lists values of --etcd-prefix, which may use * and {name}. Empty means /registry.
	Prefix []string `json:"prefix,omitempty" yaml:"prefix,omitempty,flow"`
	// Layout is "kubernetes", or "kcp", where each workspace is a cluster. Empty means "kubernetes".
	Layout string `json:"layout,omitempty" yaml:"layout,omitempty"`
	// Per is "namespace", "label", "resource" or "cluster". Empty means "namespace".
	Per string `json:"per,omitempty" yaml:"per,omitempty"`
	// Label is for Per "label": namespaces with the same value of it share a group.
	Label string `json:"label,omitempty" yaml:"label,omitempty"`
	// Resources and ExceptResources are spelled as in keys. No Resources means all.
	Resources       []string `json:"resources,omitempty" yaml:"resources,omitempty,flow"`
	ExceptResources []string `json:"except_resources,omitempty" yaml:"except_resources,omitempty,flow"`
	// Scope is "namespaced" or "cluster". Empty means both.
	Scope string `json:"scope,omitempty" yaml:"scope,omitempty"`
	// Namespaces and ExceptNamespaces are names or globs. With Namespaces, no
	// cluster-scoped object is selected.
	Namespaces       []string `json:"namespaces,omitempty" yaml:"namespaces,omitempty,flow"`
	ExceptNamespaces []string `json:"except_namespaces,omitempty" yaml:"except_namespaces,omitempty,flow"`
	// Events is "shared", or the percentage of a namespace's limits that its
	// events get on top. Empty means "25%".
	Events string `json:"events,omitempty" yaml:"events,omitempty"`
}

// Settings are the limits of a rule or an override. In an override, an empty
// field inherits. In a rule it means warn mode, no limit, a warning at 80% and
// the default reserve.
type Settings struct {
	// Mode is "warn" or "hard".
	Mode     string `json:"mode,omitempty" yaml:"mode,omitempty"`
	MaxBytes *Size  `json:"max_bytes,omitempty" yaml:"max_bytes,omitempty"`
	// MinBytes is room that the brake keeps for a group that is named in full, or chosen by a label.
	MinBytes     *Size  `json:"min_bytes,omitempty" yaml:"min_bytes,omitempty"`
	MaxKeys      *int64 `json:"max_keys,omitempty" yaml:"max_keys,omitempty"`
	MaxWriteRate *Rate  `json:"max_write_rate,omitempty" yaml:"max_write_rate,omitempty"`
	// MaxConcurrency is how many seats a group's calls may hold in etcd, through one
	// replica. By default, that is AutoSeats in a key's innermost hard group.
	MaxConcurrency *Seats `json:"max_concurrency,omitempty" yaml:"max_concurrency,omitempty"`
	// MaxWatchers is how many watches of a group may be open, through one replica.
	MaxWatchers *int64   `json:"max_watchers,omitempty" yaml:"max_watchers,omitempty"`
	WarnAt      *Percent `json:"warn_at,omitempty" yaml:"warn_at,omitempty"`
	// Reserve is room above the limit: in a plain rule, for small keys that have a
	// lease. 0 turns it off, and is a plain rule's default.
	Reserve *Size `json:"reserve,omitempty" yaml:"reserve,omitempty"`
}

// Override changes the settings of some of a rule's groups.
type Override struct {
	// Match is a glob on what follows the rule's name and its slash.
	Match string `json:"match,omitempty" yaml:"match,omitempty"`
	// Labels is a selector on the labels of a group's Namespace. With Match, both must hold.
	Labels   string `json:"labels,omitempty" yaml:"labels,omitempty"`
	Settings `yaml:",inline"`
}
