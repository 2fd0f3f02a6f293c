package judge

import (
	"fmt"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// space is a limit on what a group holds.
//
// A write that grows no key passes, and one that grows passes if the charge then
// fits. Neither costs a round trip. But the charge can be too high and the ledger
// late, so neither may refuse. Before a refusal the ledger catches up with etcd.
// If the write then does not fit the ledger, it is refused. If it fits the ledger
// but not the charge, it waits until the holds in its way have ended.
//
// In a group that is over its limit, no charge fits, so the charge no longer
// guards against a rewrite that is really growth. There a put first waits for the
// ledger to catch up, unless a compare ties it to the ledger's version, as in
// every write from kube-apiserver. It also waits for other puts of its key.
type space struct {
	setting string
	of      func(usage) int64
	limit   func(*keyspace.Limits) int64
	reserve func(l *keyspace.Limits, thirds int64, plain bool) int64
	step    int64 // the most that one put takes from the reserve
	format  func(int64) string
	remedy  string
}

// eachSpace puts together the figures of both spaces.
func eachSpace(figure func(*space) int64) usage {
	return usage{Bytes: figure(maxBytes), Keys: figure(maxKeys)}
}

func above(n, limit int64) bool { return limit != keyspace.NoLimit && n > limit }

func (s *space) setIn(a *account) bool { return s.limit(&a.limits) != keyspace.NoLimit }

func (s *space) weigh(p *put, _ keyspace.Class) int64 {
	return s.of(growthTo(p.before().Size, p.lasting()))
}

func (s *space) check(j *Judge, d *demand, growth, _ int64) (Need, error) {
	a, t := d.account, d.ticket()
	if !s.setIn(a) {
		return Nothing, nil
	}
	if j.Stale() {
		return s.whileStale(j, d, growth)
	}
	used, limit, caughtUp := s.of(j.used(a)), s.limit(&a.limits), j.Reached(t.read)
	if other := d.claimant(s, limit-used-s.of(a.extra)); other != nil {
		// Another Txn is deleting this key to pay for its put, so writing it back
		// now could pass the limit. What does not grow is never refused, so it
		// waits beyond MaxWait.
		if growth > 0 && t.late && !j.wayDown(d) {
			return d.giveUp()
		}
		return d.waitBehind(other)
	}
	if used > limit {
		// After a delete that the ledger lacks, growth would look like a rewrite.
		if d.untrusted && !caughtUp {
			return CatchUp, nil
		}
		if other := racer(d.puts()); other != nil && !t.late {
			return d.waitBehind(other)
		}
	}
	if growth == 0 {
		return Nothing, nil
	}

	charge, raise, ceiling := used+s.of(a.extra), s.of(d.raise), s.ceiling(j, d)
	switch {
	case charge+raise > ceiling:
	case charge+raise > limit && d.untrusted && !caughtUp: // the class may rest on an old version
		return CatchUp, nil
	case d.class == keyspace.Mark:
		return Nothing, nil
	default:
		return d.inTurn()
	}

	freed, from, ok := j.credit(s, d, growth)
	if !ok {
		return Locate, nil
	}
	net := growth - freed
	if freed > 0 && (net <= 0 || charge+net <= ceiling) {
		if used > limit && !caughtUp {
			return CatchUp, nil
		}
		return j.spend(d, from)
	}

	if !caughtUp {
		return CatchUp, nil
	}
	if used+net > ceiling {
		return Nothing, s.refuse(j, a, used, 0, net, ceiling)
	}
	// Waiting for writes of unknown outcome would take too long. A retry of one
	// needs no room beyond what that one holds.
	if doubtful := s.of(j.doubtfulIn(a)); used+doubtful+raise-freed > ceiling {
		return Nothing, s.refuse(j, a, used, doubtful, net, ceiling)
	}
	return d.waitForRoom()
}

// racer returns an admitted write that, landing next to one of these puts on the
// same key, could make the later of the two a growth.
func racer(puts []*put) *Ticket {
	type version struct {
		key  *heldKey
		size int64
	}
	checked := map[version]bool{} // nested branches can repeat a put without end
	for _, p := range puts {
		if p.lasting() == 0 || p.key.admitted == nil || checked[version{p.key, p.size}] {
			continue
		}
		checked[version{p.key, p.size}] = true
		for other := p.key.admitted; other != nil; other = other.next {
			exclusive := p.guard != noGuard && other.guard != noGuard
			if other.lasting() > 0 && other.size != p.size && !exclusive && other.branch.ticket.phase != doubtful {
				return other.branch.ticket
			}
		}
	}
	return nil
}

func (s *space) breach(j *Judge, d *demand, used usage, _ int64) *Refusal {
	growth, ceiling := s.of(d.growth), s.ceiling(j, d)
	if growth <= 0 || s.of(used)+growth <= ceiling {
		return nil
	}
	return s.refuse(j, d.account, s.of(used), 0, growth, ceiling)
}

// refuse explains why need does not fit under ceiling.
func (s *space) refuse(j *Judge, a *account, used, doubtful, need, ceiling int64) *Refusal {
	limit := s.limit(&a.limits)
	var largest accounting.Resource
	for _, resource := range j.resourcesBefore(a) {
		if s.of(resource.Usage) > s.of(largest.Usage) {
			largest = resource
		}
	}
	explain := func(nameLargest bool) string {
		text := fmt.Sprintf("it uses %s of its limit of %s, and this write needs %s more", s.format(used), s.format(limit), s.format(need))
		if doubtful > 0 {
			text += fmt.Sprintf(" (%s is held for up to %s for writes whose outcome is unknown)", s.format(doubtful), Grace)
		}
		if ceiling > limit {
			text += "; its share of the reserve is spent too"
		}
		what := "keys"
		if largest.Name != "" {
			if what = "objects"; nameLargest {
				text += fmt.Sprintf("; the largest resource type is %s (%s)", keyspace.Shorten(keyspace.Escape([]byte(largest.Name))), s.format(s.of(largest.Usage)))
			}
		}
		if need > limit && ceiling <= limit {
			return text + "; that is more than the whole limit, so write less, or " + askAdministrator
		}
		return fmt.Sprintf("%s; %s %s to make room, or %s", text, s.remedy, what, askAdministrator)
	}
	return &Refusal{
		Group: a.name, Setting: s.setting,
		reason: func() string { return explain(true) }, discreet: func() string { return explain(false) },
	}
}
