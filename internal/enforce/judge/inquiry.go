package judge

import (
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// inquiry is what etcd itself said about a branch's keys, while the ledger was stale.
//
// The answer is out of date if another write to those keys is under way at any time
// between the question and the verdict. That matters where credit is spent, for the
// reasons in credit.go. So an inquiry notes the first such write, whether that was
// admitted before the question or after. Its branch waits for it, and asks again.
type inquiry struct {
	spell uint64          // that it was made in; any other makes it void,
	rules *keyspace.Rules // as do other rules

	entries map[*heldKey]accounting.Entry // of the keys that the branch puts
	deleted map[string]usage              // what its deletes free in each of its hard groups, or enough

	spendable spans   // the keys that the branch may use as credit
	spender   *Ticket // spends a key that the branch puts, so a rewrite may be putting it back
	rival     *Ticket // spends or puts a spendable key
}

// mayFree reports whether the branch can have credit.
func (b *branch) mayFree() bool { return len(b.deletes) > 0 || len(b.puts) > 1 }

func (j *Judge) beginInquiry(t *Ticket) {
	j.inquirers[t] = struct{}{}
	for i := range t.branches {
		b := &t.branches[i]
		q := &inquiry{
			spell: j.spell, rules: j.policy.Rules, spender: b.spender(),
			entries: map[*heldKey]accounting.Entry{}, deleted: map[string]usage{},
		}
		if b.inquiry = q; !b.mayFree() {
			continue
		}
		q.spendable = slices.Clone(b.deletes)
		for _, p := range b.puts {
			q.spendable = append(q.spendable, keySpan([]byte(p.key.name)))
		}
		q.spendable = q.spendable.merged()
		for _, d := range b.demands {
			q.deleted[d.account.name] = usage{}
			for _, other := range d.account.claims {
				q.noteRival(other)
			}
			for _, k := range d.account.keys {
				for p := k.admitted; p != nil && q.rival == nil && q.spendable.contain(k.name); p = p.next {
					q.noteRival(p.branch.ticket)
				}
			}
		}
	}
}

// tellInquirers shows a write that has just been admitted to the open inquiries.
func (j *Judge) tellInquirers(admitted *Ticket) {
	delete(j.inquirers, admitted)
	for t := range j.inquirers {
		for i := range t.branches {
			if b := &t.branches[i]; b.inquiry != nil {
				if b.inquiry.noteRival(admitted); b.inquiry.spender == nil && admitted.claim != nil {
					b.inquiry.spender = b.spender()
				}
			}
		}
	}
}

func (t *Ticket) mayYetCommit() bool { return t.phase == inFlight || t.phase == doubtful }

func (q *inquiry) noteRival(other *Ticket) {
	if q.rival != nil || q.spendable == nil || !other.mayYetCommit() {
		return
	}
	for _, claimed := range other.claim {
		if claimed.overlap(q.spendable) {
			q.rival = other
		}
	}
	for p := range other.puts {
		if p.lasting() > 0 && q.spendable.contain(p.key.name) {
			q.rival = other
		}
	}
}

// spender returns a Txn that may yet commit, and has claimed a key that b puts.
func (b *branch) spender() *Ticket {
	for _, p := range b.puts {
		if p.lasting() == 0 || p.trusted() {
			continue
		}
		for _, m := range p.key.members {
			for _, other := range m.account.claims {
				if other.mayYetCommit() && other.claim[m.account].contain(p.key.name) {
					return other
				}
			}
		}
	}
	return nil
}

func (j *Judge) reviewInquiry(b *branch) {
	if q := b.inquiry; q != nil && (q.spell != j.spell || q.rules != j.policy.Rules || q.spender != nil && !q.spender.mayYetCommit()) {
		b.inquiry = nil
	}
}

// afterSpender admits d once no Txn is spending a key that it puts.
func (d *demand) afterSpender() (Need, error) {
	if q := d.branch.inquiry; q != nil && q.spender != nil {
		return d.waitBehind(q.spender)
	}
	return Nothing, nil
}

// inquiredCredit is credit, as etcd has told it.
func (s *space) inquiredCredit(d *demand) (freed int64, from spans) {
	freed, from, _ = s.shrinkage(d)
	return freed + s.of(d.branch.inquiry.deleted[d.account.name]), append(from, d.branch.deletes...).merged()
}

// spendInquired claims keys for d's write, and admits it if etcd's answer still holds.
func (d *demand) spendInquired(keys spans) (Need, error) {
	switch rival := d.branch.inquiry.rival; {
	case rival == nil:
		d.claim(keys)
		return d.afterSpender()
	case rival.mayYetCommit():
		return d.waitBehind(rival)
	}
	return Sizes, nil
}

// Walk reads the keys from start up to end in etcd, until visit returns false. A nil
// end is no bound.
type Walk func(start, end []byte, visit func(key []byte, entry accounting.Entry) bool) error

// LookUp meets a need for Sizes. It does not touch the judge. Where walk fails, the
// estimate is the best there is for a put, and a delete frees no more than was seen.
func (t *Ticket) LookUp(walk Walk) {
	for i := range t.branches {
		if b := &t.branches[i]; b.lookUpPuts(walk) != nil || b.lookUpDeletes(walk) != nil {
			return
		}
	}
}

func (b *branch) lookUpPuts(walk Walk) error {
	for _, p := range b.puts {
		if p.lasting() == 0 {
			continue
		}
		var found accounting.Entry
		s := keySpan([]byte(p.key.name))
		if err := walk(s.start, s.end, func(_ []byte, entry accounting.Entry) bool { found = entry; return false }); err != nil {
			return err
		}
		b.inquiry.entries[p.key] = found
	}
	return nil
}

// lookUpDeletes reads until the deletes pay for the puts in every hard group.
func (b *branch) lookUpDeletes(walk Walk) error {
	q, unpaid, kept := b.inquiry, map[string]usage{}, map[string]bool{}
	var buf keyspace.Matches
	for _, p := range b.puts {
		kept[p.key.name] = kept[p.key.name] || !p.erased
		for _, m := range q.rules.Match([]byte(p.key.name), &buf) {
			growth := growthTo(q.entries[p.key].Size, p.lasting())
			if _, hard := q.deleted[string(m.Group)]; hard && growth.Positive() {
				unpaid[string(m.Group)] = unpaid[string(m.Group)].Add(growth)
			}
		}
	}
	count := func(key []byte, entry accounting.Entry) bool {
		for _, m := range q.rules.Match(key, &buf) {
			if due, owed := unpaid[string(m.Group)]; owed && !kept[string(key)] {
				freed := q.deleted[string(m.Group)].Add(entry.Usage())
				if q.deleted[string(m.Group)] = freed; !due.Sub(freed).Positive() {
					delete(unpaid, string(m.Group))
				}
			}
		}
		return len(unpaid) > 0
	}
	for _, s := range b.deletes {
		if len(unpaid) == 0 {
			break
		}
		if err := walk(s.start, s.end, count); err != nil {
			return err
		}
	}
	return nil
}
