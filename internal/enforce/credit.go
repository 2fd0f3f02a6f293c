package enforce

import "slices"

// claim is the keys whose bytes a Txn spends as credit, and the groups where.
type claim struct {
	keys     spans
	accounts []*account
}

// credit returns what b surely frees in a, and where. It stops counting once it
// has enough, so that a wide delete does not walk the whole ledger.
func (e *Enforcer) credit(b *plan, a *account, enough usage) (freed usage, from spans) {
	if len(b.deletes) == 0 && len(b.direct) < 2 && len(b.choices) == 0 {
		return usage{}, nil
	}
	// A key that is put ends up at the put's size, even if it is deleted first.
	puts := make(map[string]int, len(b.puts))
	for _, p := range b.puts {
		if !p.erased {
			puts[p.key.name]++
		}
	}
	for _, p := range b.direct {
		if size := p.lasting(); size > 0 && size < p.key.entry.Size && puts[p.key.name] == 1 && p.key.in(a) {
			freed.Bytes += p.key.entry.Size - size
			from = append(from, keySpan([]byte(p.key.name)))
		}
	}
	for _, s := range b.deletes {
		from = append(from, s)
		for key, entry := range e.ledger.Index().Range(s.start, s.end) {
			if !enough.Sub(freed).Positive() {
				return freed, from
			}
			if puts[string(key)] == 0 && e.belongs(key, a) {
				freed = freed.Add(entry.Usage())
			}
		}
	}
	return freed, from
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
func (t *Ticket) setClaim(c *claim) {
	if t.claim != nil {
		for _, a := range t.claim.accounts {
			a.claims = without(a.claims, t)
		}
		if c == nil {
			t.signal()
		}
	}
	if t.claim = c; c != nil {
		for _, a := range c.accounts {
			a.claims = append(a.claims, t)
		}
	}
}

func (c *claim) add(a *account, keys spans) {
	c.keys = append(c.keys, keys...).merged()
	if !slices.Contains(c.accounts, a) {
		c.accounts = append(c.accounts, a)
	}
}

// yieldsTo reports whether t must respect other's claim. Among writes that
// still wait the earlier goes first, so they cannot wait for each other.
func (t *Ticket) yieldsTo(other *Ticket, late bool) bool {
	return other != t && (other.phase != arriving || (other.seq < t.seq && !late))
}

// claimant returns a write that spends a key which b would put back.
func (t *Ticket) claimant(b *plan, a *account, late bool) *Ticket {
	for _, other := range a.claims {
		if !t.yieldsTo(other, late) {
			continue
		}
		for _, p := range b.puts {
			if p.lasting() > 0 && other.claim.keys.contain(p.key.name) {
				return other
			}
		}
	}
	return nil
}

// rival returns a write that could spend or put back the keys that t would spend.
func (e *Enforcer) rival(t *Ticket, a *account, keys spans, late bool) *Ticket {
	for _, other := range a.claims {
		if t.yieldsTo(other, late) && keys.overlap(other.claim.keys) {
			return other
		}
	}
	for _, k := range e.held {
		if k.peak > 0 && k.in(a) && keys.contain(k.name) {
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
