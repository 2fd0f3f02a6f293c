package judge

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// share is one replica's part of a space. Replicas learn of each other's writes
// only from the watch, so each could fill the same room. A replica therefore
// admits no more than 1% of the limit, or one write, before the watch has
// confirmed it. That bounds how far they can overshoot together.
//
// There are two upper bounds on what the unconfirmed writes can add, and either
// will do. One sums what each write asks, and is the lower when compares protect
// them. The other is the group's exposure, which counts each key once, and is
// the lower when many writes are to one key.
//
// Where replicas are known, a group that looks empty gets no larger share. While
// this replica's writes are on their way, another can fill the group, one confirmed
// share after the next. company.go says when a proxy takes itself to be alone.
//
// The bound does not cover a stale replica. Nor does it cover a write of unknown
// outcome, which leaves the share at once so that it does not block the group. And an
// update that puts back a key which another replica has just deleted, or a Txn that
// pays with such a key, passes once it has waited MaxWait. A mod_revision compare
// rules that out.
type share struct{ *space }

func shareOf(limit int64) int64 { return limit / 100 }

func (s share) weigh(p *put, class keyspace.Class) int64 {
	// Another replica may have deleted the key, unless a compare rules that out.
	if !p.trusted() {
		return s.of(growthTo(0, p.lasting()))
	}
	return s.space.weigh(p, class)
}

func (s share) check(j *Judge, d *demand, asked, held int64) (Need, error) {
	switch {
	case j.replicas == 1 || asked == 0 || !s.setIn(d.account) || j.Stale():
		return Nothing, nil
	case d.class == keyspace.Mark && (!d.untrusted || d.ticket().late): // nothing grows but by a mark
		return Nothing, nil
	case d.ticket().late && j.wayDown(d):
		return Nothing, nil
	}
	share, exposure := shareOf(s.limit(&d.account.limits)), s.of(d.account.exposure.Add(d.exposure))
	if j.seemsAlone() {
		// Nobody else deletes keys, so only growth counts.
		asked, held, exposure = s.of(d.growth), s.of(d.account.growing()), s.of(d.account.extra.Add(d.raise))
		if share = max(share, (s.ceiling(j, d)-s.of(j.used(d.account)))/mostReplicas); asked == 0 {
			return Nothing, nil
		}
	}
	if held == 0 || held+asked <= share || exposure <= max(share, asked) {
		return d.inTurn()
	}
	return d.waitForRoom()
}

// growing returns what the admitted writes add to the ledger, unless their outcome is unknown.
func (a *account) growing() usage { return usage{Bytes: a.asked[bytesLimit], Keys: a.asked[keysLimit]} }

// breach is nil because a share only delays.
func (share) breach(*Judge, *demand, usage, int64) *Refusal { return nil }
