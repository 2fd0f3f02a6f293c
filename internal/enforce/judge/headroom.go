package judge

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// sampleLag is how long after a write etcd's Status may take to show it.
const sampleLag = 250 * time.Millisecond

// headroom keeps a burst of writes from outrunning the samples.
//
// Many writers can fill a small etcd between two samples, and asking etcd before
// each write would cost a round trip. So the judge counts the unconfirmed bytes:
// those that it admitted or saw on the watch, and that no sample covers yet, at
// their worst cost. A write waits for the next sample if they could overflow the
// file, or take more than half of the room. The brake then still finds room to
// leave to the light groups. Its own group's bytes count twice, so a flood waits
// before its neighbours do. All count once for each replica, since the others may
// be admitting as much. These figures are too high, so they never refuse.
type headroom struct{ ofDatabase }

func (headroom) weigh(j *Judge, p *put, a *account, class keyspace.Class) int64 {
	cost, _ := j.cost(p, a, class)
	return cost
}

func (headroom) check(j *Judge, d *demand, asked, held int64) (Need, error) {
	f := &j.file
	if asked == 0 || !f.holdsBack() {
		return Nothing, nil
	}
	own := held + d.account.unconfirmed.total(f.generation)
	switch {
	case j.reach(asked) > f.gap && d.ticket().late: // no sample will help
		return Nothing, &Unavailable{Group: d.account.name, Reason: "etcd's file has no room for a write this large; " +
			"delete the key or write less, or ask an administrator to compact and defragment etcd"}
	case j.couldOverflow(asked, own), j.takesTheRoom(asked, own) && !j.paces(d):
		return j.waitForSample(d)
	}
	return Nothing, nil
}

// couldOverflow reports whether the file may have no space for cost, on top of the
// unconfirmed bytes. own is the part of those that came from the same source.
func (j *Judge) couldOverflow(cost, own int64) bool {
	return int64(j.replicas)*(j.unconfirmed()+own)+j.reach(cost) > j.file.gap
}

// takesTheRoom reports whether the same bytes could take more than half of the room.
func (j *Judge) takesTheRoom(cost, own int64) bool {
	all, replicas := j.unconfirmed(), int64(j.replicas)
	// What a compaction will copy takes its room twice.
	room := min(j.brakeFor(cost).Room, (j.file.untilFull-j.file.copies.bytes())/2)
	if own == 0 && 8*replicas*all <= room { // or a large write would never find its moment
		return false
	}
	return all > 0 && 2*replicas*(all+own+2*cost) > room
}

func (headroom) record(j *Judge, a *account, s *applying) {
	a.unconfirmed.add(j.file.generation, s.cost)
}

func (j *Judge) unconfirmed() int64 {
	return j.asked[headroomLimit] + j.file.unconfirmed.total(j.file.generation)
}

// awaitsSample reports whether a has bytes that a sample should soon confirm. If
// no samples come, it must not be remembered for ever.
func (j *Judge) awaitsSample(a *account) bool {
	return a.unconfirmed.total(j.file.generation) > 0 && j.now.Sub(j.file.began) < 2*idlePause
}

// generations divides time for the tallies. What is seen now joins the present
// generation. The one before is dropped once a sample covers all of it.
type generations struct {
	generation uint64
	began      time.Time
}

// confirm follows a sample that was asked for at the given time.
func (j *Judge) confirm(asked time.Time) {
	if f := &j.file; asked.Sub(f.began) >= sampleLag {
		j.lessenDoubt()
		f.generation, f.began = f.generation+1, j.now
	}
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
