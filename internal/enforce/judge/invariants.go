package judge

import (
	"cmp"
	"maps"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// maxChecked keeps the check from making tests of large input quadratic.
const maxChecked = 256

// checkInvariants counts again what the judge keeps by increments.
func (j *Judge) checkInvariants() {
	if len(j.keys)+len(j.accounts)+j.holds > maxChecked {
		return
	}
	must := func(holds bool, invariant string) {
		if !holds {
			panic("judge: broken invariant: " + invariant)
		}
	}
	admitted, extra, asked := map[*Ticket]bool{}, map[*account]usage{}, map[*account]amounts{}
	exposure := map[*account]usage{}
	for name, k := range j.keys {
		entry, _ := j.ledger.Index().Get([]byte(name))
		must(k.entry == entry && k.pins > 0, "a held key is pinned, and has the ledger's entry")
		estimated, _ := j.estimate.get([]byte(name))
		must(k.estimated == estimated, "a held key has the estimate's entry")
		var peak int64
		for p := k.admitted; p != nil; p = p.next {
			peak, admitted[p.branch.ticket] = max(peak, p.lasting()), true
		}
		must(k.peak == peak, "a key's peak is its largest admitted put")
		for _, m := range k.members {
			must(j.accounts[m.account.name] == m.account && m.account.keys[m.at] == k, "a key and its accounts point at each other")
			extra[m.account] = extra[m.account].Add(k.extra())
			exposure[m.account] = exposure[m.account].Add(k.exposure())
		}
	}
	must(len(admitted) == j.holds, "every hold is charged")
	for t := range admitted {
		for _, d := range slices.Concat(t.branches[0].demands, t.branches[1].demands) {
			sum := demand{asks: asked[d.account]}
			sum.add(&d)
			asked[d.account] = sum.asks
		}
	}
	for _, a := range j.accounts {
		must(a.extra == extra[a], "a group's charge is the sum of its keys'")
		must((len(a.seats.queue) == 0) == (a.seats.queued == 0), "the seats that are waited for are those of the queue")
		must(len(a.seats.queue) == 0 || a.seats.taken > 0, "nobody waits in a group whose seats are all free")
		must(a.exposure == exposure[a], "a group's exposure is the sum of its keys'")
		must(a.asked == asked[a], "an account sums the demands of its holds")
		must(!slices.ContainsFunc(a.queue, func(t *Ticket) bool { return t.phase != arriving }), "only undecided writes queue")
		must(!slices.ContainsFunc(a.claims, func(t *Ticket) bool { return t.phase == released }), "a claim ends with its write")
	}
	if changes := j.estimate.changes; changes != nil && changes.Len() <= maxChecked {
		recount := estimate{drift: maps.Clone(j.estimate.drift)}
		for key, estimated := range changes.Range(nil, nil) {
			entry, _ := j.ledger.Index().Get(key)
			recount.shift(j.policy.Rules.Match(key, new(keyspace.Matches)), entry.Usage().Sub(estimated.Usage()))
		}
		for _, rest := range recount.drift {
			must(rest == usage{}, "a group's drift is the sum of its keys'")
		}
	}
	awaiting := map[*Ticket]bool{}
	for _, t := range j.awaiting {
		must(!awaiting[t], "a hold awaits once")
		awaiting[t] = true
	}
	must(slices.IsSortedFunc(j.awaiting, func(a, b *Ticket) int { return cmp.Compare(a.revision, b.revision) }), "holds await in order")
}
