package keyspace

// Class says how much a put matters to the running of a cluster, and so how far
// into a group's reserve it may go.
//
// Kubernetes grows an object in order to delete it, and replaces a pod by
// creating one, so a full namespace that refused all growth could never shrink.
// The reserve is room above the limit for such writes. It opens in thirds, so
// that what matters less cannot starve what matters more.
//
// Other clients need a lock or a leader before they can act, on a full group too.
// So the reserve of a plain rule also opens, whole, to small keys that have a lease.
type Class uint8

// The classes. Up to Vital, each is the number of thirds that it may use.
const (
	Ordinary Class = iota
	Update         // a small update of any object
	Workload       // what replaces a pod, or scales its owner down
	Vital          // what ends a pod, keeps a lease, or takes a lock
	Mark           // setting deletionTimestamp, which passes the reserve
)

// The largest steps that the reserve takes.
const (
	MaxReserveGrowth = 16 << 10 // of an update
	MaxReserveCreate = 64 << 10
	MaxMarkGrowth    = 128     // setting deletionTimestamp, which encryption hides
	MaxLeasedSize    = 4 << 10 // of a key that stands for a lease or a lock
)

// Kind is the classes of one resource type. The zero Kind is outside Kubernetes.
type Kind struct {
	create, update Class
	undeclared     bool // the key lies under no known root, so its value must bear the kind out
}

// otherKind is the kind of every resource that kinds does not list.
var otherKind = Kind{create: Ordinary, update: Update}

// kinds is keyed by the resource as keys spell it.
var kinds = map[string]Kind{
	"replicasets":            {create: Workload, update: Workload},
	"services/endpoints":     {create: Workload, update: Workload},
	"endpointslices":         {create: Workload, update: Workload},
	"networkpolicies":        {create: Workload, update: Workload},
	"rolebindings":           {create: Workload, update: Workload},
	"resourceclaims":         {create: Workload, update: Workload},
	"podcertificaterequests": {create: Workload, update: Workload},
	"deployments":            {create: Ordinary, update: Workload},
	"statefulsets":           {create: Ordinary, update: Workload},
	"daemonsets":             {create: Ordinary, update: Workload},
	"pods":                   {create: Workload, update: Vital},
	"leases":                 {create: Workload, update: Vital},
	"resourcequotas":         {create: Workload, update: Vital},
	"jobs":                   {create: Ordinary, update: Vital},
	"poddisruptionbudgets":   {create: Ordinary, update: Vital},
	"minions":                {create: Ordinary, update: Vital},
	"masterleases":           {create: Vital, update: Vital},
	"peerserverleases":       {create: Vital, update: Vital},
	"ranges":                 {create: Vital, update: Vital},
}

// Kind returns the kind of the object.
func (o Object) Kind() Kind {
	if o.Resource == nil {
		return Kind{}
	}
	if string(o.Resource) == "leases" && SystemNamespace(o.Namespace) {
		return Kind{create: Vital, update: Vital}
	}
	if o.OwnEvent {
		// It must reach a group that is full or heavy. A tenant can copy the name, so it is no system lease.
		return Kind{create: Vital, update: Update}
	}
	if k, listed := kinds[string(o.Resource)]; listed {
		return k
	}
	return otherKind
}

// KindOf returns the kind of a key that lies under a Kubernetes root, whether or
// not a Kubernetes rule selects it.
func (r *Rules) KindOf(key []byte, buf *Matches) Kind { return r.PseudoGroup(key, buf).Object.Kind() }

// SystemLease reports whether a put of size bytes is one by which the control
// plane keeps itself alive.
func (k Kind) SystemLease(size int64) bool {
	return k == Kind{create: Vital, update: Vital} && size <= MaxLeasedSize
}

// Class classifies a put that takes a key from one size to another, where 0 is
// absent. terminating describes the version before, and value the one after.
func (k Kind) Class(from, to int64, terminating bool, value Value) Class {
	growth := to - from
	switch {
	case !k.Holds(value):
		return Ordinary
	case from == 0 && to <= MaxReserveCreate:
		return k.create
	case from == 0 || growth > MaxReserveGrowth:
		return Ordinary
	case value.Terminating && !terminating && growth <= MaxMarkGrowth:
		return Mark
	case value.Terminating || terminating:
		return Vital
	case value.Encrypted && growth <= MaxMarkGrowth:
		return max(k.update, Workload)
	}
	return k.update
}

// Class classifies a put in a group that has these limits. k is the key's kind in
// that group, and the rest is as for Kind.Class.
func (l *Limits) Class(k Kind, from, to int64, terminating bool, value Value) Class {
	switch {
	case !l.Kubernetes && !l.ForLeased:
		return Ordinary
	case l.ForLeased && value.Leased && to <= MaxLeasedSize && !value.Object: // Events have leases, and are no locks
		return Vital
	}
	return k.Class(from, to, terminating, value)
}

// RateClass is Class for the write rate, which never refuses a vital write. There
// is no bound on how often a client can make one, so a class counts here only if
// an operator has asked for it: by declaring a root, or by setting a reserve.
func (l *Limits) RateClass(k Kind, from, to int64, terminating bool, value Value) Class {
	if k.undeclared {
		k = Kind{}
	}
	value.Leased = value.Leased && l.ReserveSet
	return l.Class(k, from, to, terminating, value)
}

// Exempt reports whether a put is the marker by which kube-apiserver records its
// compactions. No limit applies to it, since compaction stops if it fails. Its
// value is a revision, in decimal.
func Exempt(key []byte, valueBytes int) bool {
	return string(key) == "compact_rev_key" && valueBytes <= len("9223372036854775807")
}

// HasFloor reports whether a group's reserve is measured from a floor that can rise.
func (l *Limits) HasFloor() bool { return (l.Kubernetes || l.ForLeased) && l.Mode == Hard }
