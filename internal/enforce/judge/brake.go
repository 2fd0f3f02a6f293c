package judge

import (
	"fmt"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// brake keeps any one group from filling etcd.
//
// etcd's quota is on its file, which also holds history, leases and overhead.
// Limits on live bytes do not bound that. Nor can a write rate for each group:
// any generous rate, times the number of groups, overflows. So the brake looks
// at the room that is really left. Once etcd is tight, a group that weighs more
// than the room is heavy, and is held back. One runaway writer thus stops early
// and leaves the room to the rest. As the room shrinks, lighter groups turn heavy.
//
// Three limits share the work. This one refuses what may be refused, pace slows
// what may not, and headroom keeps a burst from outrunning the samples.
type brake struct{ ofDatabase }

// ofDatabase is what those three have in common.
type ofDatabase struct{}

func (ofDatabase) hard(j *Judge, _ *account) bool                { return j.braking() }
func (ofDatabase) breach(*Judge, *demand, usage, int64) *Refusal { return nil }
func (ofDatabase) record(*Judge, *account, *applying)            {}

// cost returns the most that p adds to etcd's file, if it is weighed in a, and
// whether it is one of the writes that are never refused.
func (j *Judge) cost(p *put, a *account, class keyspace.Class) (cost int64, spared bool) {
	before, size := p.before(), p.written()
	if p.key.kind.SystemLease(size) && !p.keepsValue || p.weighedIn != a {
		return 0, false
	}
	class = max(class, p.key.kind.Class(before.Size, size, before.Terminating, p.value))
	return j.worstCost(p), size < before.Size || class >= keyspace.Vital
}

// A key's first few puts with ignore_value are taken at their word. Any more, and
// another replica could make each of them as large as etcd allows by default.
const (
	trustedKeepers = 4
	largestValue   = 3 << 19
)

// worstCost allows for ignore_value, which copies whatever the key holds when it
// runs. Such a put costs as much as the largest that is under way, and a put that
// makes the key larger pays for those that may run after it.
func (j *Judge) worstCost(p *put) int64 {
	k, size := p.key, p.written()
	largest := max(p.before().Size, k.peak)
	switch {
	case p.keepsValue && j.replicas > 1 && k.keepers >= trustedKeepers:
		return accounting.Cost(max(largest, largestValue))
	case p.keepsValue:
		return accounting.Cost(largest)
	}
	return accounting.Cost(size) + k.keepers*max(0, accounting.Cost(size)-accounting.Cost(largest))
}

// lightest returns the group that p is weighed in, so that a rule which encloses
// a heavy group does not make its other members heavy.
func (j *Judge) lightest(p *put) *account {
	lightest, grows := p.key.members[0].account, p.written() > p.before().Size
	for _, m := range p.key.members[1:] {
		if j.weight(m.account, grows) < j.weight(lightest, grows) {
			lightest = m.account
		}
	}
	return lightest
}

// unborn is the weight of a group that does not exist. Were it light, a client
// could go on writing by inventing names.
const unborn = 1 << 60

// weight returns what a write of the group is held to: its history, and its live
// data too if the write adds to that.
func (j *Judge) weight(a *account, grows bool) int64 {
	w, exists := j.holding(a)
	switch {
	case !exists:
		return unborn
	case grows:
		return w.History + w.Live
	}
	return w.History
}

// holding takes a group that the present revision creates for one that does not
// exist yet, which is how hard mode would have seen it.
func (j *Judge) holding(a *account) (w accounting.Weight, exists bool) {
	w, exists = j.ledger.Weight(a.name)
	return w, exists && (!a.applying.open || a.applying.existed)
}

// heavy reports whether etcd is tight and d's group too heavy for the room. The
// write counts too, so that no single one takes the room from everyone.
func (j *Judge) heavy(d *demand) bool {
	cost := d.asks[headroomLimit]
	b := j.brakeFor(cost)
	return b.Tight && j.weight(d.account, d.growth.Bytes > 0)+2*int64(j.replicas)*cost > b.Room
}

// Holds reports whether the brake would hold back growth of a group that weighs w.
func (b Brake) Holds(w accounting.Weight) bool { return b.Tight && w.Live+w.History > b.Room }

func (brake) weigh(j *Judge, p *put, a *account, class keyspace.Class) int64 {
	if cost, spared := j.cost(p, a, class); !spared {
		return cost
	}
	return 0
}

func (b brake) check(j *Judge, d *demand, asked, _ int64) (Need, error) {
	f := &j.file
	if asked == 0 || j.Stale() || !j.overloads(d) {
		return Nothing, nil
	}
	switch {
	case j.now.Sub(f.sampledAt) > maxFigureAge || j.doubts(d) && j.unconfirmed() > 0:
		return j.waitForSample(d)
	case j.doubts(d):
		return Nothing, nil
	case !j.Reached(d.ticket().read): // the write may be a shrink after all
		return CatchUp, nil
	}
	f.wanted = true
	return Nothing, b.breach(j, d, usage{}, asked)
}

// overloads reports whether d is more than etcd should take, by the last sample.
func (j *Judge) overloads(d *demand) bool {
	return j.file.holdsBack() && (j.heavy(d) || j.reach(d.asks[headroomLimit]) > j.file.gap)
}

func (brake) breach(j *Judge, d *demand, _ usage, asked int64) *Refusal {
	if asked == 0 || !j.overloads(d) || j.doubts(d) {
		return nil
	}
	db, state := j.file.database, j.brakeFor(d.asks[headroomLimit])
	weight, exists := j.holding(d.account)
	return &Refusal{Group: d.account.name, Setting: BrakeSetting, reason: func() string {
		size := keyspace.FormatSize
		member, _ := db.Fullest()
		full := fmt.Sprintf("%s of its quota of %s is in use", size(member.InUse), size(member.Quota))
		remedy := "compaction frees history, and what is deleted is freed by the next compaction; write less, or ask an administrator to compact etcd"
		if state.Fragmented || !state.Tight || member.Size >= member.Quota {
			member, _ = db.Largest()
			full = fmt.Sprintf("its file takes %s of its quota of %s", size(member.Size), size(member.Quota))
			remedy = "write less, or ask an administrator to compact and defragment etcd"
		}
		if !state.Tight && member.Size < member.Quota/2 {
			return fmt.Sprintf("with the writes under way, this one could fill etcd (%s); write less at once", full)
		}
		holds := "takes no first key of a new group"
		if exists {
			holds = fmt.Sprintf("this group holds %s of live data and %s of history, overhead included", size(weight.Live), size(weight.History))
		}
		return fmt.Sprintf("etcd is nearly full (%s), and %s; %s", full, holds, remedy)
	}}
}

// BrakeSetting is the Setting of the brake's refusals.
const BrakeSetting = "database"
