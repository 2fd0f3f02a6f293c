package activity

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	// Each group has an equal part of sharedHotKeys, within these bounds. A slot
	// takes about 120 bytes, which is most of what a busy group costs.
	groupHotKeys, fewestHotKeys = 24, 10
	sharedHotKeys               = 100_000

	allHotKeys   = 64
	maxHotKeyLen = 512 // longer keys are reported by this much of their start
	hotHalfLife  = 10 * time.Minute
)

var hashSeed = maphash.MakeSeed()

// KeyWrites is how much a key has been written since the proxy started.
type KeyWrites struct {
	Key           []byte
	Writes, Bytes uint64
	Estimate      bool // earlier writes may have gone uncounted
}

// hotKeys is a Space-Saving sketch of the keys that leave history behind.
//
// A key enters when it is overwritten or deleted, so keys that are merely created
// push nothing out. When the slots are full it takes that of the coldest key, and
// that key's heat with it. A key is hot by its writes or by its bytes, so what is
// compared is the sum of its shares of both. Those sums add up to 2, which means
// that with n slots, a key with more than 2/n of either stays.
type hotKeys struct {
	slots   []hotKey
	total   heat // of the slots
	decayed time.Time
	evicted bool
}

type hotKey struct {
	hash uint64
	// again says that it was put anew. A key that was put once and deleted has a
	// slot only in case it comes back.
	again bool
	heat  heat // includes that of the keys it displaced, and decays
	KeyWrites
}

type heat struct{ writes, bytes float64 }

func (h *heat) add(writes, bytes uint64) {
	h.writes, h.bytes = h.writes+float64(writes), h.bytes+float64(bytes)
}

func (h *heat) scale(by float64) { h.writes, h.bytes = h.writes*by, h.bytes*by }

// within returns the sum of h's two shares of total, times a factor that is the
// same for every part of that total.
func (h heat) within(total heat) float64 { return h.writes*total.bytes + h.bytes*total.writes }

// event is a put or a delete, as the sketches see it.
type event struct {
	key     []byte
	hash    uint64
	size    uint64 // 0 for a delete
	creates bool
	// replaced is the size of the version before, if that was written since the
	// proxy started. It is counted as the key enters.
	replaced uint64
}

func (h *hotKeys) record(e *event, slots int, now time.Time) {
	var s *hotKey
	for i := range h.slots {
		if h.slots[i].hash == e.hash {
			s = &h.slots[i]
			break
		}
	}
	if s == nil && e.creates {
		return
	}
	h.decay(now)
	if s == nil {
		s = h.vacate(slots)
		s.hash, s.again, s.KeyWrites = e.hash, false, KeyWrites{Key: append(s.Key[:0], e.key[:min(len(e.key), maxHotKeyLen)]...), Estimate: h.evicted}
		h.count(s, e.replaced)
	}
	h.count(s, e.size)
	s.again = s.again || e.size > 0
}

func (h *hotKeys) count(s *hotKey, size uint64) {
	if size > 0 {
		s.Writes, s.Bytes = s.Writes+1, s.Bytes+size
		s.heat.add(1, size)
		h.total.add(1, size)
	}
}

func (h *hotKeys) decay(now time.Time) {
	if halvings := now.Sub(h.decayed) / hotHalfLife; halvings > 0 {
		by := float64(math.Exp2(-float64(min(halvings, 40))))
		for i := range h.slots {
			h.slots[i].heat.scale(by)
		}
		h.total.scale(by)
		h.decayed = now
	}
}

// vacate returns a new slot, or else the coldest.
func (h *hotKeys) vacate(slots int) *hotKey {
	if n := len(h.slots); n < slots {
		if n == cap(h.slots) {
			h.slots = append(make([]hotKey, 0, min(2*n+1, slots)), h.slots...)
		}
		h.slots = h.slots[:n+1]
		return &h.slots[n]
	}
	coldest, least := 0, float64(math.Inf(1))
	for i := range h.slots {
		if share := h.slots[i].heat.within(h.total); share < least {
			coldest, least = i, share
		}
	}
	h.evicted = true
	return &h.slots[coldest]
}

// trim gives up the coldest slots beyond the given number.
func (h *hotKeys) trim(slots int) {
	if cap(h.slots) <= slots {
		return
	}
	slices.SortFunc(h.slots, func(a, b hotKey) int { return cmp.Compare(b.heat.within(h.total), a.heat.within(h.total)) })
	kept := h.slots[:min(slots, len(h.slots))]
	h.evicted = h.evicted || len(kept) < len(h.slots)
	h.slots, h.total = append(make([]hotKey, 0, len(kept)), kept...), heat{}
	for _, s := range h.slots {
		h.total = heat{h.total.writes + s.heat.writes, h.total.bytes + s.heat.bytes}
	}
}

// hotSlots is each group's part. It shrinks as groups arrive, so the sweep trims
// those that came early.
func (r *Recorder) hotSlots() int {
	return min(max(sharedHotKeys/len(r.groups), fewestHotKeys), groupHotKeys)
}

// Wrote records a change that the watch has shown, for the hot keys and
// the writers. by is nil if it is not known who made it.
func (r *Recorder) Wrote(now time.Time, c accounting.Change, old accounting.Entry, groups []keyspace.Match, by *accounting.Client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.firstRevision = min(cmp.Or(r.firstRevision, c.ModRevision), c.ModRevision) // etcd may be restored
	e := event{key: c.Key, size: uint64(c.Size), creates: old.Size == 0}
	if old.ModRevision >= r.firstRevision {
		e.replaced = uint64(old.Size)
	}
	if e.size+e.replaced == 0 {
		return
	}
	e.hash = maphash.Bytes(hashSeed, c.Key)
	r.hot.record(&e, allHotKeys, now)
	credit := func(w *writers, most int) {
		if by != nil && e.size > 0 {
			w.record(now, Writer{*by, c.Manager}, c.Sampling, e.size, most)
		}
	}
	credit(&r.writers, allWriters)
	for _, m := range groups {
		g := r.group(m.Group, now)
		g.hot.record(&e, r.hotSlots(), now)
		credit(&g.writers, groupWriters)
	}
}

// Hottest returns up to n of the groups' hottest keys, with those first that had
// the most bytes written. The group "" is all keys.
func (r *Recorder) Hottest(n int, groups ...string) []KeyWrites {
	best := map[uint64]KeyWrites{} // a key that is in several groups keeps its highest count
	for _, name := range groups {
		r.mu.Lock()
		var slots []hotKey
		if name == "" {
			slots = r.hot.slots
		} else if g := r.groups[name]; g != nil {
			slots = g.hot.slots
		}
		for _, s := range slots {
			if s.again && s.Writes > best[s.hash].Writes {
				s.Key = bytes.Clone(s.Key)
				best[s.hash] = s.KeyWrites
			}
		}
		r.mu.Unlock()
	}
	var total heat
	keys := make([]KeyWrites, 0, len(best))
	for _, k := range best {
		keys = append(keys, k)
		total.add(k.Writes, k.Bytes)
	}
	share := func(k KeyWrites) float64 { return heat{float64(k.Writes), float64(k.Bytes)}.within(total) }
	slices.SortFunc(keys, func(a, b KeyWrites) int { return cmp.Or(cmp.Compare(share(b), share(a)), bytes.Compare(a.Key, b.Key)) })
	keys = keys[:max(0, min(n, len(keys)))]
	slices.SortStableFunc(keys, func(a, b KeyWrites) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return keys
}
