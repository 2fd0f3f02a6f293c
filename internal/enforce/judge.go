package enforce

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// A ruling is what stands between a branch and etcd. The zero ruling is nothing.
type ruling struct {
	err     error    // final: a *Refusal or an *Unavailable
	catchUp bool     // the ledger may be too old to tell
	survey  bool     // the keys that it deletes must be sorted into groups
	behind  *Ticket  // a write to the same keys must end first
	room    *account // reservations in this group must settle first
}

// merge keeps, of two groups' rulings on one branch, all that still matters.
func (r *ruling) merge(o ruling) {
	if r.err == nil {
		r.err = o.err
	}
	if r.behind == nil {
		r.behind = o.behind
	}
	if r.room == nil {
		r.room = o.room
	}
	r.survey = r.survey || o.survey
	if r.catchUp = r.catchUp || o.catchUp; r.err != nil {
		*r = ruling{err: r.err}
	}
}

func (r *ruling) pending() bool { return r.catchUp || r.survey || r.behind != nil || r.room != nil }

// hearing is one attempt to admit a write.
type hearing struct {
	e        *Enforcer
	t        *Ticket
	caughtUp bool // the ledger has reached a revision read after the write arrived
	late     bool // the write has waited as long as it may
	claim    claim

	// Of the branch being judged.
	byGroup map[*account][]*put // made on first use
	survey  *survey
	detour  int
}

// branch judges b against a fresh ledger.
func (h *hearing) branch(b *plan, demands []demand) (r ruling) {
	h.byGroup, h.survey, h.detour = nil, h.e.surveyed(b), 0
	for i := range demands {
		d := &demands[i]
		r.merge(h.space(b, d))
		r.merge(h.rate(d))
		r.merge(h.spread(d))
		if r.err != nil {
			break
		}
	}
	return r
}

// space judges a demand against max_bytes and max_keys.
func (h *hearing) space(b *plan, d *demand) ruling {
	a := d.account
	if !limitsSpace(a.limits) {
		return ruling{}
	}
	used, limit := h.e.used(a), limitOf(a.limits)
	charge := used.Add(a.extra)
	if other := h.claimant(b, a); other != nil {
		// A rewrite outwaits any deadline: it may be neither refused nor let past.
		return h.wait(ruling{behind: other}, d, d.growth.Positive() && h.late)
	}
	if over(used, limit) {
		// After a delete that the ledger lacks, growth would look like a rewrite.
		if d.untrusted && !h.caughtUp {
			return ruling{catchUp: true}
		}
		if other := racer(h.putsIn(b, a)); other != nil && !h.late {
			return ruling{behind: other}
		}
	}
	if !d.growth.Positive() {
		return ruling{}
	}
	if fits(charge.Add(d.raise), d.growth, limit) {
		return h.inTurn(d)
	}

	ceiling := h.e.ceiling(a, d.tier)
	if fits(charge.Add(d.raise), d.growth, ceiling) {
		if d.untrusted && !h.caughtUp {
			return ruling{catchUp: true}
		}
		return h.inTurn(d)
	}

	freed, from, ok := h.credit(b, a, d.growth)
	if !ok {
		return ruling{survey: true}
	}
	net := d.growth.Sub(freed)
	if freed.Positive() && fits(charge.Add(net), net, ceiling) {
		if over(used, limit) && !h.caughtUp {
			return ruling{catchUp: true}
		}
		if h.claim == nil {
			h.claim = claim{}
		}
		h.claim[a] = append(h.claim[a], from...).merged()
		if other := h.t.rival(a, from, h.late); other != nil {
			return h.wait(ruling{behind: other}, d, h.late)
		}
		return h.inTurn(d)
	}

	if !h.caughtUp {
		return ruling{catchUp: true}
	}
	if !fits(used.Add(net), net, ceiling) {
		return ruling{err: h.e.refuse(a, used, usage{}, net, ceiling)}
	}
	// A retry of a doubtful write needs no room beyond what that one holds.
	need := net.Sub(d.growth.Sub(d.raise))
	if held := h.e.doubtfulIn(a); !fits(used.Add(held).Add(need), net, ceiling) {
		return ruling{err: h.e.refuse(a, used, held, net, ceiling)}
	}
	return h.wait(ruling{room: a}, d, h.late)
}

// racer returns a reserved put that, landing next to one of these on the same
// key, could make the later of the two a growth.
func racer(puts []*put) *Ticket {
	type version struct {
		key  *heldKey
		size int64
	}
	checked := map[version]bool{} // nested branches can repeat a put without end
	for _, p := range puts {
		if p.lasting() == 0 || p.key.reserved == nil || checked[version{p.key, p.size}] {
			continue
		}
		checked[version{p.key, p.size}] = true
		for other := p.key.reserved; other != nil; other = other.next {
			exclusive := p.guard != noGuard && other.guard != noGuard
			if other.lasting() > 0 && other.size != p.size && !exclusive && other.ticket.phase != doubtful {
				return other.ticket
			}
		}
	}
	return nil
}

// inTurn admits growth that fits, but not ahead of an earlier write that waits
// for room: small writes would starve a large one.
func (h *hearing) inTurn(d *demand) ruling {
	if d.account.queuedBefore(h.t) && d.tier != tierAlways && !h.late {
		return ruling{room: d.account}
	}
	return ruling{}
}

func (h *hearing) wait(r ruling, d *demand, giveUp bool) ruling {
	if giveUp {
		return ruling{err: &Unavailable{Group: d.account.name, Reason: "other writes that are still under way hold its room"}}
	}
	return r
}

// rate judges a demand against max_write_rate.
func (h *hearing) rate(d *demand) ruling {
	a := d.account
	if a.limits.Rate.Per == 0 || d.volume == 0 {
		return ruling{}
	}
	level, need := a.bucket.level(a.limits.Rate, time.Now()), cost(a.limits.Rate, d.volume)
	switch {
	case level-float64(a.volume) >= need:
		return ruling{}
	case !h.caughtUp: // the write may be a shrink after all
		return ruling{catchUp: true}
	case level < need:
		return ruling{err: h.e.refuseRate(a, level, d.volume)}
	}
	return h.wait(ruling{room: a}, d, h.late)
}

// spread bounds what this replica has admitted and the others may not have
// seen, to 1% of the limit or one write.
func (h *hearing) spread(d *demand) ruling {
	a := d.account
	if h.e.replicas == 1 || !limitsSpace(a.limits) || !d.unconfirmed.Positive() || d.tier == tierAlways && !d.untrusted {
		return ruling{}
	}
	share := limitOf(a.limits)
	if share.Bytes != keyspace.NoLimit {
		share.Bytes /= 100
	}
	if share.Keys != keyspace.NoLimit {
		share.Keys /= 100
	}
	if !a.unconfirmed.Positive() || fits(a.unconfirmed.Add(d.unconfirmed), d.unconfirmed, share) {
		if a.queuedBefore(h.t) && !h.late {
			return ruling{room: a}
		}
		return ruling{}
	}
	if h.late && (!d.growth.Positive() || d.tier == tierAlways) {
		return ruling{}
	}
	return h.wait(ruling{room: a}, d, h.late)
}
