package enforce

import "github.com/quotaproxy/quotaproxy/internal/accounting"

// heldKey is a key that a waiting or admitted write puts.
type heldKey struct {
	name    string
	entry   accounting.Entry // always the ledger's
	members []member         // its groups
	pins    int              // puts that point here, reserved or not

	reserved *put  // a list
	peak     int64 // the largest lasting size in that list
	sunk     bool  // the put that set peak has left the list

	few [2]member // spares most keys an allocation
}

// member is a key's place in one group.
type member struct {
	account *account
	kind    kind
	at      int // in account.held
}

// extra returns the key's charge minus its usage.
func (k *heldKey) extra() usage { return growthTo(k.entry.Size, k.peak) }

// growthTo returns what a key adds by going from one size to another, where 0
// is absent. Shrinking adds nothing.
func growthTo(from, to int64) usage {
	switch {
	case to <= from:
		return usage{}
	case from == 0:
		return usage{Bytes: to, Keys: 1}
	}
	return usage{Bytes: to - from}
}

// update changes what the key's charge depends on, and its groups' charge with it.
func (k *heldKey) update(entry accounting.Entry, peak int64) {
	before := k.extra()
	k.entry, k.peak = entry, peak
	delta := k.extra().Sub(before)
	for _, m := range k.members {
		m.account.extra = m.account.extra.Add(delta)
	}
}

// pin resolves p's key once, and keeps that current while p waits or is reserved.
func (e *Enforcer) pin(p *put) {
	k := e.held[string(p.name)]
	if k == nil {
		k = &heldKey{name: string(p.name)}
		e.held[k.name] = k
		e.joinGroups(k, p.name)
	}
	k.pins++
	p.key, p.name = k, nil
}

func (e *Enforcer) unpin(p *put) {
	if p.key.pins--; p.key.pins == 0 {
		e.leaveGroups(p.key)
		delete(e.held, p.key.name)
	}
}

func (e *Enforcer) joinGroups(k *heldKey, name []byte) {
	k.entry, _ = e.ledger.Index().Get(name)
	k.members = k.few[:0]
	for _, m := range e.policy.Rules.Match(name, &e.matches) {
		a := e.account(m.Group)
		a.extra = a.extra.Add(k.extra())
		k.members = append(k.members, member{a, kindOf(m.Object), len(a.held)})
		a.held = append(a.held, k)
	}
}

func (e *Enforcer) leaveGroups(k *heldKey) {
	for _, m := range k.members {
		m.account.letGo(m.at)
		m.account.extra = m.account.extra.Sub(k.extra())
	}
}

// letGo removes a.held[at], by moving the last key there.
func (a *account) letGo(at int) {
	last := len(a.held) - 1
	moved := a.held[last]
	for i := range moved.members {
		if moved.members[i].account == a {
			moved.members[i].at = at
		}
	}
	a.held[at] = moved
	a.held[last], a.held = nil, a.held[:last]
}

// charge makes p count toward its key's charge.
func (p *put) charge(t *Ticket) {
	k := p.key
	p.ticket, p.next = t, k.reserved
	if p.next != nil {
		p.next.prev = p
	}
	k.reserved = p
	k.update(k.entry, max(k.peak, p.lasting()))
}

// discharge undoes charge, once the key has settled. The two are apart so that a
// Txn that puts one key many times searches its list once.
func (p *put) discharge() {
	k := p.key
	if p.prev != nil {
		p.prev.next = p.next
	} else {
		k.reserved = p.next
	}
	if p.next != nil {
		p.next.prev = p.prev
	}
	p.prev, p.next = nil, nil
	k.sunk = k.sunk || p.lasting() == k.peak
}

func (k *heldKey) settle() {
	if k.sunk {
		k.sunk = false
		var peak int64
		for other := k.reserved; other != nil && peak < k.peak; other = other.next {
			peak = max(peak, other.lasting())
		}
		k.update(k.entry, peak)
	}
	for _, m := range k.members {
		m.account.wakeFirst()
	}
}
