package judge

import (
	"fmt"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// heldKey is a key that a waiting or admitted write puts.
//
// The ledger learns of a write only when the watch delivers it, so the ledger
// alone would let two writers spend the same room. An admitted write therefore
// holds room until the watch has passed it. A key's charge is the largest of its
// size in the ledger and its size in each admitted put, and a group's charge is
// the sum over its keys. In whatever order etcd commits the admitted writes,
// usage never passes the charge.
//
// Adding up each write's growth would not do, because growth depends on the
// order: a put of the same size grows nothing, unless a delete lands before it.
type heldKey struct {
	name      string
	entry     accounting.Entry // always the ledger's
	estimated accounting.Entry // the estimate's, if that has changed the key
	members   []member         // its groups, or else its pseudo-group
	innermost int              // of those
	kind      keyspace.Kind    // whatever rule it is under
	pins      int              // puts that point here, admitted or not

	admitted *put  // a list
	peak     int64 // the largest lasting size in that list
	keepers  int64 // how many in that list have ignore_value
	sunk     bool  // the put that set peak has left the list
}

// member is a key's place in one group.
type member struct {
	account *account
	kind    keyspace.Kind
	at      int // in account.keys
}

// extra returns the key's charge minus its usage.
func (k *heldKey) extra() usage { return growthTo(k.entry.Size, k.peak) }

// exposure returns the most that the admitted puts can add, whoever deletes the key first.
func (k *heldKey) exposure() usage { return growthTo(0, k.peak) }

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
	extra, exposure := k.extra(), k.exposure()
	k.entry, k.peak = entry, peak
	for _, m := range k.members {
		m.account.add(k.extra().Sub(extra), k.exposure().Sub(exposure))
	}
}

func (a *account) add(extra, exposure usage) {
	a.extra, a.exposure = a.extra.Add(extra), a.exposure.Add(exposure)
}

// pin resolves p's key once, and keeps that current until p is released.
func (j *Judge) pin(p *put) {
	if p.stem > 0 {
		// As long as the longest lease id, and negative, which etcd never picks.
		p.name = fmt.Appendf(p.name[:p.stem:p.stem], "%x", j.arrived|1<<63)
	}
	k := j.keys[string(p.name)]
	if k == nil {
		k = &heldKey{name: string(p.name)}
		j.keys[k.name] = k
		j.joinGroups(k, p.name)
	}
	k.pins++
	p.key, p.name = k, nil
}

func (j *Judge) unpin(p *put) {
	if p.key.pins--; p.key.pins == 0 {
		p.key.leaveGroups()
		delete(j.keys, p.key.name)
	}
}

func (j *Judge) joinGroups(k *heldKey, name []byte) {
	k.entry, _ = j.ledger.Index().Get(name)
	k.estimated, _ = j.estimate.get(name)
	k.members, k.kind = nil, j.policy.Rules.KindOf(name, &j.matches)
	groups := j.policy.Rules.GroupsOf(name, &j.matches)
	k.innermost = keyspace.Innermost(groups)
	for _, m := range groups {
		a := j.account(m.Group)
		a.add(k.extra(), k.exposure())
		k.members = append(k.members, member{a, keyspace.KindIn(&m, name, k.kind), len(a.keys)})
		a.keys = append(a.keys, k)
	}
}

func (k *heldKey) leaveGroups() {
	for _, m := range k.members {
		m.account.letGo(m.at)
		m.account.add(usage{}.Sub(k.extra()), usage{}.Sub(k.exposure()))
	}
}

// letGo removes a.keys[at], by moving the last key there.
func (a *account) letGo(at int) {
	last := len(a.keys) - 1
	moved := a.keys[last]
	for i := range moved.members {
		if moved.members[i].account == a {
			moved.members[i].at = at
		}
	}
	a.keys[at] = moved
	a.keys[last], a.keys = nil, a.keys[:last]
}

// charge makes p count toward its key's charge.
func (p *put) charge() {
	k := p.key
	if p.next = k.admitted; p.next != nil {
		p.next.prev = p
	}
	if k.admitted = p; p.keepsValue {
		k.keepers++
	}
	k.update(k.entry, max(k.peak, p.lasting()))
}

// discharge undoes charge, once the key has settled. The two are apart so that a
// Txn that puts one key many times searches its list once.
func (p *put) discharge() {
	k := p.key
	if p.prev != nil {
		p.prev.next = p.next
	} else {
		k.admitted = p.next
	}
	if p.next != nil {
		p.next.prev = p.prev
	}
	if p.prev, p.next = nil, nil; p.keepsValue {
		k.keepers--
	}
	k.sunk = k.sunk || p.lasting() == k.peak
}

func (k *heldKey) settle() {
	if !k.sunk {
		return
	}
	k.sunk = false
	var peak int64
	for other := k.admitted; other != nil && peak < k.peak; other = other.next {
		peak = max(peak, other.lasting())
	}
	k.update(k.entry, peak)
}

// doubtfulIn returns the part of a's charge that writes of unknown outcome cause.
func (j *Judge) doubtfulIn(a *account) (room usage) {
	if len(j.expiring) == 0 {
		return room
	}
	for _, k := range a.keys {
		var peak int64
		for p := k.admitted; p != nil; p = p.next {
			if p.branch.ticket.phase == doubtful {
				peak = max(peak, p.lasting())
			}
		}
		room = room.Add(growthTo(k.entry.Size, peak))
	}
	return room
}
