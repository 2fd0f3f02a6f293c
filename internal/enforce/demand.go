package enforce

// demand is what one branch asks of one enforced group, at its worst.
type demand struct {
	account *account
	growth  usage // against the ledger; shrinks and deletes do not lessen it
	raise   usage // against the charge
	tally
	tier      tier // the lowest among the puts that grow
	untrusted bool // some put may run on a version that the ledger lacks
}

// demands has one entry for each group.
type demands struct {
	list  []demand
	index map[*account]int // only when there are too many to search
}

func (ds *demands) of(a *account) *demand {
	if ds.index == nil && len(ds.list) > 8 {
		ds.index = map[*account]int{}
		for i := range ds.list {
			ds.index[ds.list[i].account] = i
		}
	}
	if ds.index == nil {
		for i := range ds.list {
			if ds.list[i].account == a {
				return &ds.list[i]
			}
		}
	} else if i, ok := ds.index[a]; ok {
		return &ds.list[i]
	} else {
		ds.index[a] = len(ds.list)
	}
	ds.list = append(ds.list, demand{account: a, tier: tierAlways})
	return &ds.list[len(ds.list)-1]
}

// addSteps adds s, taking the worse side of each nested choice.
func (ds *demands) addSteps(s *steps) {
	for _, p := range s.direct {
		for _, m := range p.key.members {
			if m.account.enforced() && !p.exempt {
				ds.of(m.account).add(p.demand(m))
			}
		}
	}
	for i := range s.choices {
		var worst, other demands
		worst.addSteps(&s.choices[i][0])
		other.addSteps(&s.choices[i][1])
		worst.absorb(other, (*demand).widen)
		ds.absorb(worst, (*demand).add)
	}
}

// absorb joins the shorter list to the longer, or every level of a deep Txn
// would copy all that lies below it.
func (ds *demands) absorb(o demands, join func(*demand, demand)) {
	if len(o.list) > len(ds.list) {
		*ds, o = o, *ds
	}
	for _, d := range o.list {
		join(ds.of(d.account), d)
	}
}

func (p *put) demand(m member) demand {
	k, size := p.key, p.lasting()
	d := demand{
		growth:    growthTo(k.entry.Size, size),
		raise:     growthTo(max(k.entry.Size, k.peak), size),
		tier:      tierAlways,
		untrusted: size > 0 && !p.trusted(),
	}
	written := p.size
	if p.keepsValue {
		written = k.entry.Size
	}
	tier := m.kind.tier(k.entry, written, p.value)
	if d.growth.Positive() {
		d.tier = tier
	}
	if rated(k.entry.Size, written, tier) {
		d.volume = written
	}
	// Another replica may have deleted the key, unless a compare rules that out.
	if d.unconfirmed = d.growth; d.untrusted {
		d.unconfirmed = growthTo(0, size)
	}
	return d
}

// add makes d stand for both d and o running.
func (d *demand) add(o demand) {
	d.growth, d.raise = d.growth.Add(o.growth), d.raise.Add(o.raise)
	d.unconfirmed, d.volume = d.unconfirmed.Add(o.unconfirmed), d.volume+o.volume
	d.tier, d.untrusted = min(d.tier, o.tier), d.untrusted || o.untrusted
}

// widen makes d stand for either d or o running.
func (d *demand) widen(o demand) {
	d.growth, d.raise = d.growth.Max(o.growth), d.raise.Max(o.raise)
	d.unconfirmed, d.volume = d.unconfirmed.Max(o.unconfirmed), max(d.volume, o.volume)
	d.tier, d.untrusted = min(d.tier, o.tier), d.untrusted || o.untrusted
}
