package judge

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Effect is what one revision did to one group.
type Effect struct {
	Group         string
	Limits        *keyspace.Limits
	Before, After usage
	Written       int64    // the sizes of its puts
	Breach        *Refusal // what hard mode would have answered
	Paced         bool     // hard mode would have paced it
}

// applying is an account's part in the revision that is being applied.
type applying struct {
	open    bool
	existed bool
	before  usage
	written int64
	demand  demand // with the class of all puts, and the asks of this judge's
	ours    bool   // this judge admitted it
	fresh   bool   // against a fresh ledger
	key     []byte // of its last put
	moved   []moved

	refusal *Refusal // what a hard brake would have answered
	paced   bool     // or done
}

// moved is what the revision has added to one Kubernetes resource type of a group.
type moved struct {
	resource []byte
	usage
}

func (s *applying) move(resource []byte, by usage) {
	for i := range s.moved {
		if m := &s.moved[i]; bytes.Equal(m.resource, resource) {
			m.usage = m.Add(by)
			return
		}
	}
	s.moved = append(s.moved, moved{resource, by})
}

// resourcesBefore splits a group by resource type. While a revision is being
// applied it leaves that revision out, as a refusal's other figures do.
func (j *Judge) resourcesBefore(a *account) []accounting.Resource {
	resources := j.ledger.Resources(a.name)
	for _, m := range a.applying.moved {
		i := slices.IndexFunc(resources, func(r accounting.Resource) bool { return r.Name == string(m.resource) })
		if i < 0 {
			i, resources = len(resources), append(resources, accounting.Resource{Name: string(m.resource)})
		}
		resources[i].Usage = resources[i].Sub(m.usage)
	}
	return resources
}

// Apply records one change from the watch, whose key must stay as it is until
// EndRevision. It returns the version that the change replaced, and the key's
// groups, which are valid until the judge's next use.
func (j *Judge) Apply(c accounting.Change) (old accounting.Entry, groups []keyspace.Match) {
	j.goLive()
	j.midRevision = true
	// Accounts come first: one that is out of date takes its floor from the usage before.
	groups = j.policy.Rules.GroupsOf(c.Key, &j.matches)
	for _, m := range groups {
		if a := j.account(m.Group); !a.applying.open {
			used, exists := j.ledger.Group(a.name)
			a.applying = applying{open: true, existed: exists, before: used, moved: a.applying.moved, demand: demand{account: a, class: keyspace.Mark}}
			j.touched = append(j.touched, a)
		}
	}
	old = j.ledger.Apply(c)
	j.followLedger(c, old, groups)
	home := j.account(groups[keyspace.Innermost(groups)].Group)
	j.brake.Applied(brake.Event{Change: c, Old: old, Group: home.name, Born: !home.applying.existed, Recent: j.built})
	k, now := j.keys[string(c.Key)], accounting.Entry{}
	if !c.Deleted {
		author := j.author(k, c, old)
		if j.policy.WatchOnly {
			author = j.sight(c, old, groups)
		}
		j.noteWriter(author != nil, groups)
		if j.writer = (accounting.Client{}); author != nil {
			j.writer = author.branch.ticket.from
		}
		j.applyPut(c, old, author, groups)
		now = c.Entry
	}
	for _, m := range groups {
		if by := now.Usage().Sub(old.Usage()); len(m.Object.Resource) > 0 && by != (usage{}) {
			j.account(m.Group).applying.move(m.Object.Resource, by)
		}
	}
	if k != nil {
		k.update(now, k.peak)
	}
	return old, groups
}

// applyPut notes a put in its groups. author is nil if another client wrote it.
func (j *Judge) applyPut(c accounting.Change, old accounting.Entry, author *put, groups []keyspace.Match) {
	var declared keyspace.Kind
	value := c.Value()
	if author != nil {
		author.seen, value, declared = true, author.value, author.key.kind
	} else {
		declared = j.policy.Rules.KindOf(c.Key, &j.sighting.matches)
	}
	if author != nil && !j.braking() {
		j.warnOfBrake(author)
	}
	for _, m := range groups {
		a, kind := j.account(m.Group), keyspace.KindIn(&m, c.Key, declared)
		s := &a.applying
		s.written, s.key = s.written+c.Size, c.Key
		if c.Size > old.Size {
			s.demand.class = min(s.demand.class, a.limits.Class(kind, old.Size, c.Size, old.Terminating, value))
		}
		if author != nil && !author.exempt {
			s.ours, s.fresh = true, author.branch.ticket.fresh
			if !a.hard() {
				s.demand.add(new(newDemand(author, member{account: a, kind: kind})))
			}
		}
	}
	if author != nil && author.branch.ticket.blocking {
		j.await(author.branch.ticket, c.ModRevision)
	}
}

// author returns the admitted put that c most likely is, or nil.
func (j *Judge) author(k *heldKey, c accounting.Change, old accounting.Entry) *put {
	// Puts of one key and size look alike, so the put that c is may have been taken
	// for an earlier one. That must not make c another client's.
	var taken *put
	if k != nil {
		for p := k.admitted; p != nil; p = p.next {
			switch {
			case p.size != c.Size && !p.keepsValue:
			case p.guard != noGuard && p.guard != old.ModRevision && !p.branch.deletes.contain(k.name):
			case !p.seen:
				return p
			case !p.branch.ticket.blocking:
				taken = p
			}
		}
	}
	for _, p := range j.unnamed {
		if !p.seen && old.Size == 0 && bytes.HasPrefix(c.Key, []byte(p.key.name[:p.stem])) &&
			c.Size-int64(len(c.Key)) == p.size-int64(len(p.key.name)) {
			return p
		}
	}
	return taken
}

// Writer returns who sent the put that was last applied, if this judge admitted it.
// A put that etcd commits after its hold has ended counts as another's.
func (j *Judge) Writer() accounting.Client { return j.writer }

// Built reports whether the ledger has caught up once. Until then the watch replays the past.
func (j *Judge) Built() bool { return j.built }

// MidRevision reports whether the ledger holds only part of its next revision.
func (j *Judge) MidRevision() bool { return j.midRevision }

// EndRevision says that every change up to revision has been applied. The result
// is valid until the judge's next use.
func (j *Judge) EndRevision(revision int64) []Effect {
	j.midRevision, j.effects = false, j.effects[:0]
	j.ledger.Reach(revision)
	for _, a := range j.touched {
		j.effects = append(j.effects, j.takeEffect(a))
	}
	j.touched = j.touched[:0]
	j.releasePassed()
	j.finishReads()
	return j.effects
}

func (j *Judge) takeEffect(a *account) Effect {
	s := &a.applying
	e := Effect{Group: a.name, Limits: &a.limits, Before: s.before, After: j.used(a), Written: s.written}
	s.demand.growth = e.After.Sub(e.Before)
	for l, limit := range limits {
		// Warn mode is judged here, from the watch, because only here is the
		// answer exact without delaying the write.
		if s.ours && !a.hard() && e.Breach == nil {
			e.Breach = limit.breach(j, &s.demand, e.Before, s.demand.asks[l])
		}
	}
	if j.built { // what is replayed after a restart was not written just now
		a.bucket.spend(a.limits.Rate, s.written, j.now)
	}
	switch e.Breach = cmp.Or(e.Breach, s.refusal); {
	case e.Breach == nil:
	case e.Breach.passing && j.policy.WatchOnly && j.Stale():
		e.Breach = nil // a backlog arrives faster than it was written
	default:
		e.Breach.Key = string(s.key)
	}
	e.Paced, s.open = s.paced, false
	clear(s.moved) // or they would keep the watch's reply in memory
	s.key, s.moved = nil, s.moved[:0]
	if a.limits.HasFloor() {
		j.floorAt(a, e.After, j.tolerated(s))
	}
	j.wakeFirst(a)
	return e
}

// Replace takes over a ledger that was counted from a scan of etcd, under the
// rules in force. full is what NeedFloors says of it.
func (j *Judge) Replace(next *accounting.Ledger, full []string) {
	j.goLive()
	j.carryFloors(full, next)
	next.Inherit(j.ledger.History())
	known := j.loaded
	j.ledger, j.loaded, j.live = next, true, true
	j.releasePassed()
	j.brake.Scanned(next, known)
	j.newEpoch()
	j.finishReads()
}

// State returns what a checkpoint keeps, and false if there is no ledger yet.
func (j *Judge) State() (accounting.State, bool) {
	return accounting.State{
		Index: j.ledger.Index().Clone(), Revision: j.ledger.Revision(), History: j.ledger.History(),
		Tightness: j.brake.Saved(), Floors: j.Floors(), Quotas: j.policy.Quotas, Labels: j.policy.Rules.Labels(),
	}, j.loaded
}

// Restore starts from a checkpoint, before the follower runs. ledger must be
// counted under its labels. With nil, it restores only the floors, quotas and labels.
func (j *Judge) Restore(s accounting.State, ledger *accounting.Ledger) {
	j.policy.Rules = j.policy.Rules.WithLabels(s.Labels)
	if ledger != nil {
		ledger.Inherit(s.History)
		j.ledger, j.loaded = ledger, true
	}
	maps.Copy(j.floors, s.Floors)
	j.policy.Quotas = maps.Clone(s.Quotas)
	j.newEpoch()
	j.brake.Restore(s.Tightness)
}

func (j *Judge) goLive() {
	if !j.live && j.loaded {
		j.live = true
		j.newEpoch()
	}
}
