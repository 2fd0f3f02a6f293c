package enforce

import "slices"

// claim is the keys whose bytes a Txn spends as credit, in each group.
type claim map[*account]spans

// credit returns what b surely frees in a, and where. It stops counting once it
// has enough. ok is false if the keys are too hard to find without a survey.
func (h *hearing) credit(b *plan, a *account, enough usage) (freed usage, from spans, ok bool) {
	if len(b.deletes) == 0 && len(b.direct) < 2 && len(b.choices) == 0 {
		return usage{}, nil, true
	}
	// A key that is put ends up at the put's size, even if it is deleted first.
	own := h.putsIn(b, a)
	puts := make(map[string]int, len(own))
	for _, p := range own {
		if !p.erased {
			puts[p.key.name]++
		}
	}
	for _, p := range own {
		if size := p.lasting(); p.certain && size > 0 && size < p.key.entry.Size && puts[p.key.name] == 1 {
			freed.Bytes += p.key.entry.Size - size
			from = append(from, keySpan([]byte(p.key.name)))
		}
	}
	deletes, surveyed := b.deletes, false
	if h.survey != nil {
		if runs, known := h.survey.runs[a.name]; known {
			deletes, surveyed = runs, true
		}
	}
	tooFar := func() bool {
		h.detour++
		return !surveyed && h.detour > maxDetour
	}
	for _, s := range deletes {
		if !enough.Sub(freed).Positive() {
			break
		}
		if tooFar() {
			return usage{}, nil, false
		}
		from = append(from, s)
		for key, entry := range h.e.ledger.Index().Range(s.start, s.end) {
			if !enough.Sub(freed).Positive() {
				break
			}
			if puts[string(key)] == 0 && h.e.belongs(key, a) {
				freed = freed.Add(entry.Usage())
			} else if tooFar() {
				return usage{}, nil, false
			}
		}
	}
	return freed, from.merged(), true
}

// putsIn returns b's puts to keys in a.
func (h *hearing) putsIn(b *plan, a *account) []*put {
	if len(b.puts) == 1 { // or b would make no demand of a
		return b.puts
	}
	if h.byGroup == nil {
		h.byGroup = map[*account][]*put{}
		for _, p := range b.puts {
			for _, m := range p.key.members {
				h.byGroup[m.account] = append(h.byGroup[m.account], p)
			}
		}
	}
	return h.byGroup[a]
}

func (e *Enforcer) belongs(key []byte, a *account) bool {
	for _, m := range e.policy.Rules.Match(key, &e.matches) {
		if string(m.Group) == a.name {
			return true
		}
	}
	return false
}

// setClaim replaces t's claim. It is set while t still waits, or a stream of
// rewrites could keep the keys busy for ever.
func (t *Ticket) setClaim(c claim) {
	for a := range t.claim {
		a.claims = without(a.claims, t)
	}
	if t.claim != nil && c == nil {
		t.signal()
	}
	t.claim = c
	for a := range c {
		a.claims = append(a.claims, t)
	}
}

// yieldsTo reports whether t must respect other's claim. Among writes that
// still wait the earlier goes first, so they cannot wait for each other.
func (t *Ticket) yieldsTo(other *Ticket, late bool) bool {
	return other != t && (other.phase != arriving || (other.seq < t.seq && !late))
}

// claimant returns a write that spends a key which b would put back.
func (h *hearing) claimant(b *plan, a *account) *Ticket {
	for _, other := range a.claims {
		if !h.t.yieldsTo(other, h.late) {
			continue
		}
		for _, p := range h.putsIn(b, a) {
			if p.lasting() > 0 && other.claim[a].contain(p.key.name) {
				return other
			}
		}
	}
	return nil
}

// rival returns a write that could spend or put back the keys that t would spend.
func (t *Ticket) rival(a *account, keys spans, late bool) *Ticket {
	for _, other := range a.claims {
		if t.yieldsTo(other, late) && keys.overlap(other.claim[a]) {
			return other
		}
	}
	for _, k := range a.held {
		if k.peak > 0 && keys.contain(k.name) {
			return k.reserved.ticket
		}
	}
	return nil
}

// overlap reports whether two lists of merged spans share a key.
func (all spans) overlap(others spans) bool {
	return slices.ContainsFunc(all, func(s span) bool { return others.contain(string(s.start)) }) ||
		slices.ContainsFunc(others, func(s span) bool { return all.contain(string(s.start)) })
}
