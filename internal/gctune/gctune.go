// Package gctune paces the garbage collector for a proxy.
//
// No fixed GOGC suits one. With a small ledger the live heap is a few megabytes,
// and the default collects many times a second. With a large ledger, or large
// replies in transit, a high GOGC multiplies memory. So after each collection
// the percentage is set to leave about the same room for garbage.
package gctune

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	headroom = 32 << 20

	// MaxPercent is the GOGC of a small heap.
	MaxPercent = 800
	// minPercent keeps the cost of collecting in proportion on a very large heap.
	// It can be low, since most of such a heap is keys and replies, which hold no
	// pointers and so cost a collection next to nothing.
	minPercent = 25
)

// Start paces the collector for the rest of the process, unless GOGC is set.
// The runtime puts GOMEMLIMIT above any percentage, so that holds either way.
func Start() {
	if os.Getenv("GOGC") == "" {
		adjust(struct{}{})
	}
}

func adjust(struct{}) {
	// The runtime applies the percentage to the sum of these.
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(samples)
	var live uint64
	for _, s := range samples {
		live += s.Value.Uint64()
	}
	debug.SetGCPercent(percent(live))
	// A pointer is never batched with other small objects, so the next collection frees it.
	runtime.AddCleanup(new(*byte), adjust, struct{}{})
}

func percent(live uint64) int {
	return int(min(max(100*headroom/max(live, 1), minPercent), MaxPercent))
}
