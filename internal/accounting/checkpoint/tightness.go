package checkpoint

import (
	"maps"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// A tightness record holds where the brake found etcd; the bytes and the records
// that the next compaction will copy; a count, and each kept
// promise as its group and its bytes; and a count of the takings that have
// changed. Each of those is its name, its growth, and the last revision and the
// footprint of all its stretches. A taking of only zeros is taken out.

func changedTakings(saved, now accounting.Tightness) map[string]accounting.Taking {
	changed := map[string]accounting.Taking{}
	for _, takings := range [...]map[string]accounting.Taking{saved.Takings, now.Takings} {
		for name := range takings {
			if saved.Takings[name] != now.Takings[name] {
				changed[name] = now.Takings[name]
			}
		}
	}
	return changed
}

// tightness writes what turns saved into now, if they differ.
func (e *encoder) tightness(saved, now accounting.Tightness) {
	changed := changedTakings(saved, now)
	if len(changed) == 0 && saved.Found == now.Found && saved.Copies == now.Copies && maps.Equal(saved.Promised, now.Promised) {
		return
	}
	e.buf = append(e.buf, recordTightness)
	e.numbers(now.Found, now.Copies.Bytes, now.Copies.Keys)
	encodeMap(e, now.Promised, func(bytes int64) { e.numbers(bytes) })
	encodeMap(e, changed, func(t accounting.Taking) {
		e.numbers(t.Growth)
		for _, s := range t.History {
			e.numbers(s.Last, s.Footprint)
		}
	})
}

// tightness reads a record that follows was.
func (d *decoder) tightness(was accounting.Tightness) accounting.Tightness {
	now := accounting.Tightness{Found: d.number(), Copies: d.usage(), Promised: decodeGroups(d, d.number), Takings: was.Takings}
	if now.Takings == nil {
		now.Takings = map[string]accounting.Taking{}
	}
	for name, t := range decodeGroups(d, func() (t accounting.Taking) {
		t.Growth = d.number()
		for i := range t.History {
			t.History[i] = accounting.Stretch{Last: d.number(), Footprint: d.number()}
		}
		return t
	}) {
		if now.Takings[name] = t; t == (accounting.Taking{}) {
			delete(now.Takings, name)
		}
	}
	return now
}
