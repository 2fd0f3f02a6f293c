package brake

import "time"

const (
	// sampleLag is how long after a write etcd's Status may take to show it.
	sampleLag = 250 * time.Millisecond
	// While less than this part of the room is unconfirmed, nobody floods: a lone
	// burst waits from a quarter on.
	calmPart = 8
)

// unconfirmed keeps a burst of writes from outrunning the samples.
//
// Many writers can fill a small etcd between two samples, and asking etcd before
// each write would cost a round trip. So the brake counts the bytes that it
// admitted or saw on the watch, and that no sample covers yet, at their worst
// cost. A write waits for the next sample if they could overflow the file, or take
// more than half of the room. The brake then still finds room to leave to the
// light groups. Its own group's bytes count twice, so a flood waits before its
// neighbours do. All count once for each replica, since the others may be
// admitting as much. These figures are too high, so they never refuse.
type unconfirmed struct {
	underWay int64
	seen     tally

	// What is seen now joins the present generation. The one before is dropped once
	// a sample covers all of it.
	generation uint64
	began      time.Time
}

func (b *Brake) unconfirmedBytes() int64 { return b.underWay + b.seen.total(b.generation) }

// ownBytes returns one source's part of the unconfirmed bytes.
func (b *Brake) ownBytes(name string) int64 {
	if s := b.sources[name]; s != nil {
		return s.underWay + s.seen.total(b.generation)
	}
	return 0
}

func (b *Brake) couldOverflow(cost, own int64) bool {
	return b.Replicas*(b.unconfirmedBytes()+own)+b.reach(cost) > b.gap
}

func (b *Brake) takesTheRoom(cost, own, room int64) bool {
	all := b.unconfirmedBytes()
	// What a compaction will copy takes its room twice.
	room = min(room, (b.untilFull-b.copies.bytes())/2)
	if own == 0 && calmPart*b.Replicas*all <= room { // or a large write would never find its moment
		return false
	}
	return all > 0 && 2*b.Replicas*(all+own+2*cost) > room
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

// tally is the bytes that were seen in the last two generations. It is brought up
// to date when it is used, so that a sample need not visit every group.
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

func (t tally) total(generation uint64) int64 {
	t = t.at(generation)
	return t.present + t.before
}
