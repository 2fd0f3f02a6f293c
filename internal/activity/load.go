package activity

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// Load is what calls through this proxy have asked of etcd since it started.
type Load struct {
	Requests  uint64
	ReadBytes uint64        // of the replies, those to watches too
	SentBytes uint64        // of the requests that went through raft, stored or not
	Took      time.Duration // from request to reply, in all
	Waits     uint64        // calls that waited for their turn, or would have in hard mode
	Waited    time.Duration // by those, in all

	RefusedWatches uint64 // or that would have been in hard mode

	// Add ignores the rest.
	Watchers int64     // open now; Loads leaves it to its caller
	Queues   *Queues   // nil if no call has waited
	Active   time.Time // about when it last had a call or a reply
}

// flow is the part of a Load that has Rates.
type flow struct {
	Requests, ReadBytes, SentBytes uint64
	Took                           time.Duration
}

// Loads has each group's Load. The group "" is the calls that lie in no one group.
// It has a lock of its own, which keeps reads out of the watch's way.
type Loads struct {
	mu           sync.Mutex
	groups       map[string]*groupLoad
	queues       queues
	began, swept time.Time
	added        int // bytes that new groups have taken since the last sweep
}

type groupLoad struct {
	Load
	queues *queues
	past   stretches
	closed flow // how much of the Load those cover
}

func (g *groupLoad) flow() flow { return flow{g.Requests, g.ReadBytes, g.SentBytes, g.Took} }

// Any read can invent a group, so these bound what new groups take between two sweeps.
// One that finds no room is counted from the next sweep on.
const (
	maxLoadName    = 4096
	maxAddedBytes  = 16 << 20
	groupLoadBytes = 300 // beside its name
)

func (l *Loads) group(name []byte) *groupLoad {
	g := l.groups[string(name)]
	if g == nil {
		if g = new(groupLoad); l.groups == nil {
			l.groups = map[string]*groupLoad{}
		}
		if len(name) <= maxLoadName && l.added < maxAddedBytes {
			l.groups[string(name)] = g
			l.added += len(name) + groupLoadBytes
		}
	}
	return g
}

// Add counts more load for a group.
func (l *Loads) Add(group []byte, more Load) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sum := l.group(group)
	sum.Requests += more.Requests
	sum.ReadBytes += more.ReadBytes
	sum.SentBytes += more.SentBytes
	sum.Took += more.Took
	sum.Waits += more.Waits
	sum.Waited += more.Waited
	sum.RefusedWatches += more.RefusedWatches
}

// Of returns a group's load.
func (l *Loads) Of(group string) (load Load) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.groups[group]
	if g == nil {
		return load
	}
	if load = g.Load; g.queues != nil {
		load.Queues = new(g.queues.at(time.Now()))
	}
	if g.flow() != g.closed || load.Queues.Waiting() > 0 {
		load.Active = time.Now()
	}
	return load
}

// Names returns the groups that have a load.
func (l *Loads) Names() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.groups))
}

// Covers returns how much of a period that ends now has been counted.
func (l *Loads) Covers(now time.Time, period time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(min(period, now.Sub(l.began)), time.Second)
}

// Rates returns a group's rates over a period that ends now.
func (l *Loads) Rates(now time.Time, period time.Duration, group string) Rates {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.groups[group]
	if g == nil {
		return Rates{}
	}
	return g.past.rates(newStretch(cmp.Or(l.swept, now), now, g.closed, g.flow()), now, period)
}

// Sweep closes each group's open stretch, so call it at the start and every few seconds.
// Of the groups that are not known, it keeps only the busiest of the last hour.
func (l *Loads) Sweep(now time.Time, known func(group string) bool) {
	l.mu.Lock()
	from := cmp.Or(l.swept, now)
	l.began, l.swept, l.added = cmp.Or(l.began, now), now, 0
	l.mu.Unlock()
	type stranger struct {
		name string
		busy float64
	}
	var strangers []stranger
	for _, name := range l.Names() {
		isKnown := name == "" || known(name)
		l.mu.Lock()
		g := l.groups[name]
		if g.flow() != g.closed {
			g.past.add(newStretch(from, now, g.closed, g.flow()))
			g.closed, g.Active = g.flow(), now
		}
		switch {
		case isKnown || g.queues != nil && g.queues.Waiting() > 0:
		case now.Sub(g.Active) > time.Hour || len(name) > maxAbsentName:
			delete(l.groups, name)
		default:
			r := g.past.rates(stretch{}, now, writersWindow)
			strangers = append(strangers, stranger{name, r.Requests*writeBytes + r.ReadBytes + r.SentBytes})
		}
		l.mu.Unlock()
	}
	slices.SortFunc(strangers, func(a, b stranger) int { return cmp.Compare(b.busy, a.busy) })
	for _, s := range strangers[min(len(strangers), maxAbsent):] {
		l.mu.Lock()
		delete(l.groups, s.name)
		l.mu.Unlock()
	}
}
