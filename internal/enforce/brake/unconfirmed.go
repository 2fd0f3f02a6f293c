package brake

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	// sampleLag is how long after a write etcd's Status may take to show it.
	sampleLag = 250 * time.Millisecond
	// While less than this part of the room is unconfirmed, nobody floods: a lone
	// burst waits from a quarter on.
	calmPart = 8
	// The brake allows for up to this many proxies, unless it is told of more.
	mostProxies = 8
	// It goes by what they wrote in the last two periods of this length.
	periodSeconds = 30
)

// unconfirmed keeps a burst of writes from outrunning the samples.
//
// Many writers can fill a small etcd between two samples, and asking etcd before
// each write would cost a round trip. So the brake counts the bytes that it
// admitted or saw on the watch, and that no sample covers yet, at their worst
// cost. A write waits for the next sample if they could overflow the file, or take
// more than half of the room. The brake then still finds room to leave to the
// light groups. Its own group's bytes count twice, so a flood waits before its
// neighbours do. These figures are too high, so they never refuse.
//
// The watch shows what other proxies wrote, but not what they have under way. Each
// is taken to have as much as this one.
type unconfirmed struct {
	underWay int64
	seen     tally // by generation

	// What is seen now joins the present generation. The one before is dropped once
	// a sample covers all of it.
	generation uint64
	began      time.Time

	ours, everyones tally // the cost of what was admitted here, and of what the watch showed, by period
	largest         tally // the cost of the largest put that it showed, in each period
}

func (b *Brake) period() uint64 { return uint64(b.Now.Unix()) / periodSeconds }

// Proxies returns how many proxies may be sending a write of that cost at this
// moment. It goes by how many times more was written lately than through this one.
func (b *Brake) Proxies(cost int64) int64 {
	ours := max(b.ours.total(b.period()), cost)
	return max(b.Replicas, min((b.everyones.total(b.period())+ours/2)/ours, mostProxies))
}

func (b *Brake) unconfirmedBytes() int64 { return b.underWay + b.seen.total(b.generation) }

// ahead returns the bytes that may reach the file before c, and those of its own group.
func (b *Brake) ahead(c *claim) (all, own int64) {
	proxies := b.Proxies(c.whole)
	if c.Size > keyspace.MaxLeasedSize { // a first burst is over before the watch has shown any other proxy
		proxies = max(proxies, mostProxies)
	}
	if s := b.sources[c.Group]; s != nil {
		own = s.underWay + s.seen.total(b.generation)
	}
	return proxies*b.underWay + b.seen.total(b.generation), own
}

func (b *Brake) couldOverflow(c *claim, space int64) bool {
	all, own := b.ahead(c)
	return all+own+b.reach(c.whole) > space
}

func (b *Brake) takesTheRoom(c *claim, room int64) bool {
	all, own := b.ahead(c)
	exceeds := func(room int64) bool {
		// What a compaction will copy takes its room twice.
		room = min(room, (b.untilFull-b.copies.bytes())/2)
		calm := own == 0 && calmPart*all <= room // or a large write would never find its moment
		return all > 0 && !calm && 2*(all+own+2*b.Replicas*c.whole) > room
	}
	if !exceeds(room) {
		return false
	}
	unspent, promised := b.promiseFor(c)
	return !promised || c.footprint > unspent || own+c.Cost > unspent && own > 0
}

// confirm follows a sample that was asked for at the given time.
func (b *Brake) confirm(asked time.Time) {
	if asked.IsZero() || asked.Sub(b.began) < sampleLag {
		return
	}
	if r := &b.recount; r.commits > 0 && b.generation-1 > r.since && b.seen.at(b.generation).before > 0 {
		r.commits--
	}
	b.generation, b.began = b.generation+1, b.Now
}

// tally is the bytes that were added in the last two generations, or periods. It is
// brought up to date when it is used, so that a sample need not visit every group.
type tally struct {
	generation      uint64
	present, before int64
}

func (t tally) at(generation uint64) tally {
	switch generation - t.generation {
	case 0:
		return t
	case 1:
		return tally{generation, 0, t.present}
	}
	return tally{generation: generation}
}

func (t *tally) add(generation uint64, bytes int64) {
	*t = t.at(generation)
	t.present += bytes
}

func (t *tally) raise(generation uint64, bytes int64) {
	*t = t.at(generation)
	t.present = max(t.present, bytes)
}

func (t tally) total(generation uint64) int64 {
	t = t.at(generation)
	return t.present + t.before
}
