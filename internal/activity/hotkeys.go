package activity

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"slices"
	"time"
)

const (
	groupHotKeys = 12
	allHotKeys   = 64
	maxHotKeyLen = 512 // longer keys are reported by this much of their start
	hotHalfLife  = 10 * time.Minute
)

var hashSeed = maphash.MakeSeed()

// KeyWrites is a lower bound on how much a key has been written.
type KeyWrites struct {
	Key           []byte
	Writes, Bytes uint64
}

// hotKeys is a Space-Saving sketch: with n slots, it holds every key that gets
// more than 1/n of the bytes written lately.
type hotKeys struct {
	slots   []hotKey
	decayed time.Time
}

type hotKey struct {
	hash      uint64
	weight    uint64 // includes that of the keys it displaced, and decays
	rewritten bool
	KeyWrites
}

func (h *hotKeys) record(key []byte, hash uint64, size int64, rewrite bool, slots int, now time.Time) {
	if halvings := now.Sub(h.decayed) / hotHalfLife; halvings > 0 {
		for i := range h.slots {
			h.slots[i].weight >>= uint(halvings)
		}
		h.decayed = now
	}
	s := h.slot(hash, slots)
	if s.hash == hash {
		rewrite = true
	} else {
		s.hash, s.KeyWrites = hash, KeyWrites{Key: append(s.Key[:0], key[:min(len(key), maxHotKeyLen)]...)}
	}
	s.weight += uint64(size)
	s.Bytes += uint64(size)
	s.Writes++
	s.rewritten = rewrite
}

// slot returns the key's slot, or else the one it should take over.
func (h *hotKeys) slot(hash uint64, slots int) *hotKey {
	lightest := 0
	for i := range h.slots {
		if h.slots[i].hash == hash {
			return &h.slots[i]
		}
		if h.slots[i].weight < h.slots[lightest].weight {
			lightest = i
		}
	}
	if len(h.slots) < slots {
		lightest, h.slots = len(h.slots), append(h.slots, hotKey{})
	}
	return &h.slots[lightest]
}

// Hottest returns up to n of the group's most rewritten keys, by bytes written.
// The group "" is all keys.
func (r *Recorder) Hottest(group string, n int) []KeyWrites {
	r.mu.Lock()
	defer r.mu.Unlock()
	sketch := &r.hot
	if group != "" {
		g := r.groups[group]
		if g == nil {
			return nil
		}
		sketch = &g.hot
	}
	var keys []KeyWrites
	for _, s := range sketch.slots {
		if s.rewritten {
			keys = append(keys, KeyWrites{bytes.Clone(s.Key), s.Writes, s.Bytes})
		}
	}
	slices.SortFunc(keys, func(a, b KeyWrites) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), bytes.Compare(a.Key, b.Key)) })
	return keys[:max(0, min(n, len(keys)))]
}
