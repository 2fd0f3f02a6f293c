package enforce

import (
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Kubernetes grows an object in order to delete it, and replaces a pod by
// creating one, so a full namespace that refused all growth could never shrink.
// The reserve is room above the limit for such writes. It opens in thirds, so
// that what matters less cannot starve what matters more.
const (
	maxReserveGrowth = 16 << 10 // of an update
	maxReserveCreate = 64 << 10
	maxMarkGrowth    = 128 // setting deletionTimestamp, which encryption hides
)

// tier is how many thirds of the reserve a write may use.
type tier uint8

const (
	tierNone tier = iota
	tierUpdate
	tierWorkload
	tierVital
	tierAlways // beyond any reserve
)

// kind is the tiers of one resource type. The zero kind is outside Kubernetes.
type kind struct{ create, update tier }

// kinds is keyed by the resource as keys spell it.
var kinds = map[string]kind{
	"replicasets":          {tierWorkload, tierWorkload},
	"services/endpoints":   {tierWorkload, tierWorkload},
	"endpointslices":       {tierWorkload, tierWorkload},
	"networkpolicies":      {tierWorkload, tierWorkload},
	"rolebindings":         {tierWorkload, tierWorkload},
	"deployments":          {tierNone, tierWorkload},
	"statefulsets":         {tierNone, tierWorkload},
	"daemonsets":           {tierNone, tierWorkload},
	"pods":                 {tierWorkload, tierVital},
	"leases":               {tierWorkload, tierVital},
	"resourcequotas":       {tierWorkload, tierVital},
	"jobs":                 {tierNone, tierVital},
	"poddisruptionbudgets": {tierNone, tierVital},
	"minions":              {tierNone, tierVital},
	"masterleases":         {tierVital, tierVital},
	"peerserverleases":     {tierVital, tierVital},
	"ranges":               {tierVital, tierVital},
}

func kindOf(o keyspace.Object) kind {
	if o.Resource == nil {
		return kind{}
	}
	if string(o.Resource) == "leases" && keyspace.SystemNamespace(o.Namespace) {
		return kind{tierVital, tierVital}
	}
	if k, listed := kinds[string(o.Resource)]; listed {
		return k
	}
	return kind{tierNone, tierUpdate}
}

// tier classifies a put of size bytes over old.
func (k kind) tier(old accounting.Entry, size int64, value keyspace.Value) tier {
	growth := size - old.Size
	switch {
	case k == kind{}:
		return tierNone
	case old.Size == 0 && size <= maxReserveCreate:
		return k.create
	case old.Size == 0 || growth > maxReserveGrowth:
		return tierNone
	case value.Terminating && !old.Terminating && growth <= maxMarkGrowth:
		return tierAlways
	case value.Terminating || old.Terminating:
		return tierVital
	case value.Encrypted && growth <= maxMarkGrowth:
		return max(k.update, tierWorkload)
	}
	return k.update
}

// ceiling returns how far a write of tier t may take a.
func (e *Enforcer) ceiling(a *account, t tier) usage {
	floor, raised := e.floors[a.name]
	if !raised {
		floor.Level = limitOf(a.limits)
	}
	return ceilingAbove(floor.Level, a.limits, t)
}

func ceilingAbove(floor usage, limits keyspace.Limits, t tier) usage {
	ceiling := limitOf(limits)
	if t == tierAlways {
		return usage{Bytes: keyspace.NoLimit, Keys: keyspace.NoLimit}
	}
	if t == tierNone || limits.ReserveOff {
		return ceiling
	}
	reserve := reserveOf(limits)
	if ceiling.Bytes != keyspace.NoLimit {
		ceiling.Bytes = addCapped(floor.Bytes, reserve.Bytes/3*int64(t)+reserve.Bytes%3*int64(t)/3)
	}
	if ceiling.Keys != keyspace.NoLimit {
		ceiling.Keys = addCapped(floor.Keys, reserve.Keys)
	}
	return ceiling
}

// reserveOf returns the whole reserve. For keys it is a tenth, rounded up.
func reserveOf(limits keyspace.Limits) usage {
	if limits.ReserveOff {
		return usage{}
	}
	return usage{Bytes: limits.Reserve, Keys: addCapped(max(limits.MaxKeys, 0), 9) / 10}
}

// addCapped adds two sizes that a configuration can make as large as it likes.
func addCapped(a, b int64) int64 {
	const largest = 1<<63 - 1
	return min(a, largest-b) + b
}
