package judge

import (
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// demand is what one branch asks of one group, at its worst.
type demand struct {
	branch  *branch
	account *account

	asks      amounts
	growth    usage          // against the ledger; shrinks and deletes do not lessen it
	raise     usage          // against the charge
	exposure  usage          // against the keys' exposure
	class     keyspace.Class // the lowest among the puts that grow; Mark if none does
	plain     bool           // one of those puts is no Kubernetes object
	untrusted bool           // some put may run on a version that the ledger lacks
}

func newDemand(p *put, m member) demand {
	before, size := p.before(), p.lasting()
	d := demand{
		account:   m.account,
		growth:    growthTo(before.Size, size),
		raise:     growthTo(max(before.Size, p.key.peak), size),
		exposure:  growthTo(p.key.peak, size),
		class:     keyspace.Mark,
		untrusted: size > 0 && !p.trusted(),
	}
	if d.growth.Positive() {
		d.class, d.plain = m.account.limits.Class(m.kind, before.Size, p.written(), before.Terminating, p.value), !m.kind.Holds(p.value)
	}
	class := m.account.limits.RateClass(m.kind, before.Size, p.written(), before.Terminating, p.value)
	for l, limit := range limits {
		d.asks[l] = limit.weigh(p, class)
	}
	return d
}

// add makes d stand for both d and o running.
func (d *demand) add(o *demand) {
	for l := range d.asks {
		d.asks[l] += o.asks[l]
	}
	d.growth, d.raise, d.exposure = d.growth.Add(o.growth), d.raise.Add(o.raise), d.exposure.Add(o.exposure)
	d.class, d.plain, d.untrusted = min(d.class, o.class), d.plain || o.plain, d.untrusted || o.untrusted
}

// widen makes d stand for either d or o running.
func (d *demand) widen(o *demand) {
	for l := range d.asks {
		d.asks[l] = max(d.asks[l], o.asks[l])
	}
	d.growth, d.raise, d.exposure = d.growth.Max(o.growth), d.raise.Max(o.raise), d.exposure.Max(o.exposure)
	d.class, d.plain, d.untrusted = min(d.class, o.class), d.plain || o.plain, d.untrusted || o.untrusted
}

func (d *demand) ticket() *Ticket { return d.branch.ticket }

// puts returns the branch's puts to keys in d's group.
func (d *demand) puts() []*put {
	b := d.branch
	if b.byGroup == nil {
		b.byGroup = map[*account][]*put{}
		for _, p := range b.puts {
			for _, m := range p.key.members {
				b.byGroup[m.account] = append(b.byGroup[m.account], p)
			}
		}
	}
	return b.byGroup[d.account]
}

// demands has one entry for each group, in the order in which they came up.
type demands struct {
	list  []demand
	index map[*account]int // into list, past the first fewDemands
}

// fewDemands spares the usual write a map.
const fewDemands = 4

// demandsOf sums puts and choices. The proxy cannot know which side of a nested
// Txn will run, so it takes the larger.
func (j *Judge) demandsOf(puts []*put, choices []choice) (ds demands) {
	for _, p := range puts {
		ds.list = slices.Grow(ds.list, len(p.key.members))
		for _, m := range p.key.members {
			if m.account.hard() && !p.exempt {
				ds.join(newDemand(p, m), false)
			}
		}
	}
	for _, c := range choices {
		worst := j.demandsOf(c[0].direct, c[0].choices)
		worst.absorb(j.demandsOf(c[1].direct, c[1].choices), true)
		ds.absorb(worst, false)
	}
	return ds
}

// absorb joins the shorter list to the longer, or every level of a deep Txn
// would copy all that lies below it.
func (ds *demands) absorb(o demands, either bool) {
	if len(o.list) > len(ds.list) {
		*ds, o = o, *ds
	}
	for _, d := range o.list {
		ds.join(d, either)
	}
}

func (ds *demands) join(d demand, either bool) {
	switch i := ds.find(d.account); {
	case i < 0:
		ds.list = append(ds.list, d)
	case either:
		ds.list[i].widen(&d)
	default:
		ds.list[i].add(&d)
	}
}

// find returns the place of a's entry, or -1.
func (ds *demands) find(a *account) int {
	for i := range min(len(ds.list), fewDemands) {
		if ds.list[i].account == a {
			return i
		}
	}
	for i := fewDemands + len(ds.index); i < len(ds.list); i++ {
		if ds.index == nil {
			ds.index = map[*account]int{}
		}
		ds.index[ds.list[i].account] = i
	}
	if i, found := ds.index[a]; found {
		return i
	}
	return -1
}
