package brake

import (
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// newborns names the crowd of the groups that were born since etcd became tight.
const newborns = "(new groups)"

// A crowd gets no more once it has taken this many times the room, which leaves
// everyone outside it a quarter of what the crowd found.
const crowdMost = 3

// crowd is groups that can flood together, each too light to be held back: the
// members of an enclosing group, the groups that write one Kubernetes resource of
// one cluster, or the newborns. A member's part is what it has taken there.
//
// The largest part is left out, since its own weight stops that member. So is, if
// it is larger, what lies in one narrower crowd, which stops that: a pile of one
// resource must not hold back the pods of its whole cluster. Once the rest exceeds
// the room, each member may hold an equal share of the room. One that weighs less
// than half of the average member is not part of the flood, and goes on.
//
// Shares alone would let invented names take the room in ever smaller pieces, which
// crowdMost ends, for a light newborn too. Newborns have crowds apart from the other
// groups', so that this end does not hit those.
type crowd struct {
	taken
	parts   map[partName]*taken
	members int64  // that have a part
	largest *taken // of the parts; too small until the next sample, if that has shrunk
	average int64  // weight of those members, as of the last sample
	changed bool
}

type crowdName struct {
	name    string
	newborn bool
}

// partName names a member, or a narrower crowd.
type partName struct {
	name   string
	member bool
}

// membership is the parts of one crowd that a cell counts in. The first is its
// group's, if it is named.
type membership struct {
	*crowd
	named bool
	in    []*taken
}

// join makes group a member of crowds, which come from the narrowest on.
func (t *takings) join(group string, crowds []string, newborn bool) (in []membership) {
	for i, name := range crowds {
		c := t.crowds[crowdName{name, newborn}]
		if c == nil {
			c = &crowd{parts: map[partName]*taken{}, largest: new(taken)}
			t.crowds[crowdName{name, newborn}] = c
		}
		m := membership{crowd: c, named: group != ""}
		if m.named {
			m.in = append(m.in, c.part(partName{group, true}))
		}
		for _, narrower := range crowds[:i] {
			m.in = append(m.in, c.part(partName{name: narrower}))
		}
		in = append(in, m)
	}
	return in
}

func (c *crowd) part(name partName) *taken {
	if c.parts[name] == nil {
		c.parts[name] = new(taken)
	}
	return c.parts[name]
}

func (t *takings) addTo(m membership, more taken) {
	m.taken = taken{m.growth + more.growth, m.history + more.history}
	for i, p := range m.in {
		had := min(p.sum(), 1)
		if *p = (taken{p.growth + more.growth, p.history + more.history}); i == 0 && m.named {
			m.members += min(p.sum(), 1) - had
		}
		t.compare(m.crowd, p)
	}
	if !m.changed {
		m.changed, t.changed = true, append(t.changed, m.crowd)
	}
}

func (t *takings) compare(c *crowd, p *taken) {
	if t.scaled(*p).sum() > t.scaled(*c.largest).sum() {
		c.largest = p
	}
}

// reviewCrowds works out what would be too slow to keep up with each write.
func (t *takings) reviewCrowds(ledger *accounting.Ledger) {
	for _, c := range t.changed {
		var weights int64
		for name, p := range c.parts {
			if t.compare(c, p); name.member && p.sum() > 0 {
				weights += t.takenBy(name.name, ledger).sum()
			}
		}
		c.average, c.changed = weights/max(c.members, 1), false
	}
	t.changed = nil
}

// crowded blames the first crowd that has no room for c, whose group has that weight.
func (b *Brake) crowded(c *claim, weight, room int64) blame {
	t := b.takings
	if t == nil {
		return blame{}
	}
	_, exists := b.ledger.Group(c.Group)
	for _, p := range c.puts {
		crowds := b.placeOf([]byte(p.Key), !exists)[1:]
		newborn := slices.Contains(crowds, newborns)
		for _, name := range crowds {
			crowd := t.crowds[crowdName{name, newborn}]
			if crowd == nil {
				continue
			}
			rest := t.scaled(crowd.taken).sum() - t.scaled(*crowd.largest).sum()
			own, members := int64(0), crowd.members+1
			if part := crowd.parts[partName{c.Group, true}]; part != nil && part.sum() > 0 {
				own, members = t.scaled(*part).sum(), crowd.members
			}
			light := weight+c.footprint <= crowd.average/2
			if rest > crowdMost*room && (newborn || !light) || rest > room && own+c.footprint > room/members && !light {
				return blame{Crowded, name, crowd.members, t.scaled(crowd.taken)}
			}
		}
	}
	return blame{}
}
