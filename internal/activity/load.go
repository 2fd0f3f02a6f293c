package activity

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// maxLoadName keeps reads of invented groups from filling memory between sweeps.
const maxLoadName = 4096

// Load is what calls through this proxy have asked of etcd since it started.
type Load struct {
	Requests  uint64
	ReadBytes uint64        // of the replies, those to watches too
	SentBytes uint64        // of the requests that went through raft, stored or not
	Waits     uint64        // calls that waited for their turn, or would have in hard mode
	Waited    time.Duration // by those, in all

	RefusedWatches uint64 // or that would have been in hard mode
	Watchers       int64  // open now; Loads leaves it to its caller
}

// Loads has each group's Load. The group "" is the reads that lie in no one group.
// It has a lock of its own, which keeps reads out of the watch's way.
type Loads struct {
	mu     sync.Mutex
	groups map[string]*Load
}

// Add counts more load for a group.
func (l *Loads) Add(group []byte, more Load) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sum := l.groups[string(group)]
	if sum == nil {
		if sum = new(Load); l.groups == nil {
			l.groups = map[string]*Load{}
		}
		if len(group) <= maxLoadName {
			l.groups[string(group)] = sum
		}
	}
	sum.Requests += more.Requests
	sum.ReadBytes += more.ReadBytes
	sum.SentBytes += more.SentBytes
	sum.Waits += more.Waits
	sum.Waited += more.Waited
	sum.RefusedWatches += more.RefusedWatches
}

// Of returns a group's load.
func (l *Loads) Of(group string) Load {
	l.mu.Lock()
	defer l.mu.Unlock()
	if sum := l.groups[group]; sum != nil {
		return *sum
	}
	return Load{}
}

// Sweep forgets the groups that are not known.
func (l *Loads) Sweep(known func(group string) bool) {
	l.mu.Lock()
	names := slices.Collect(maps.Keys(l.groups))
	l.mu.Unlock()
	for _, name := range names {
		if name != "" && !known(name) {
			l.mu.Lock()
			delete(l.groups, name)
			l.mu.Unlock()
		}
	}
}
