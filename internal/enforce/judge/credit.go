package judge

// claim is the keys that a Txn spends as credit, in each group.
//
// A rename in a full group does not fit the charge, which counts its put and
// not its delete. It must pass all the same, so what a branch surely deletes or
// shrinks is credit against what it grows. Subtracting alone would be wrong: two
// Txns could spend the same key, or a rewrite of that key, which looks like no
// growth, could land after the delete. So the Txn claims the keys. It waits for
// earlier writes to them, and later ones wait for it. No byte is spent twice.
type claim map[*account]spans

// credit returns how much of s the branch surely frees in d's group, and where.
// It stops counting once it has enough. ok is false if the keys are too hard to
// find here, and must be located first.
func (j *Judge) credit(s *space, d *demand, enough int64) (freed int64, from spans, ok bool) {
	b, a := d.branch, d.account
	if !b.mayFree() {
		return 0, nil, true
	}
	freed, from, puts := s.shrinkage(d)
	deletes, located := b.deletesIn(a)
	tooFar := func() bool {
		b.detour++
		return !located && b.detour > maxDetour
	}
	for _, deleted := range deletes {
		if freed >= enough {
			break
		}
		if tooFar() {
			return 0, nil, false
		}
		from = append(from, deleted)
		for key, entry := range j.ledger.Index().Range(deleted.start, deleted.end) {
			if freed >= enough {
				break
			}
			if puts[string(key)] == 0 && j.belongs(key, a) {
				freed += s.of(entry.Usage())
			} else if tooFar() {
				return 0, nil, false
			}
		}
	}
	return freed, from.merged(), true
}

// freesMore reports whether the branch surely frees more bytes in d's group than it
// puts there, which makes it a way down. ok is as for credit.
func (j *Judge) freesMore(d *demand) (frees, ok bool) {
	var written int64
	for _, p := range d.puts() {
		written += p.written()
	}
	freed, _, ok := j.credit(maxBytes, d, written+1)
	return freed > written, ok
}

// wayDown is freesMore for a write that has waited MaxWait, and must not be given up.
func (j *Judge) wayDown(d *demand) bool {
	frees, _ := j.freesMore(d)
	return frees
}

// shrinkage returns how much d's puts surely free, and where. puts counts them by key,
// because a key that is put ends up at the put's size, even if it is deleted first.
func (s *space) shrinkage(d *demand) (freed int64, from spans, puts map[string]int) {
	puts = map[string]int{}
	for _, p := range d.puts() {
		if !p.erased {
			puts[p.key.name]++
		}
	}
	for _, p := range d.puts() {
		less := s.of(growthTo(p.lasting(), p.before().Size))
		if p.certain && p.lasting() > 0 && less > 0 && puts[p.key.name] == 1 {
			freed += less
			from = append(from, keySpan([]byte(p.key.name)))
		}
	}
	return freed, from, puts
}

func (j *Judge) belongs(key []byte, a *account) bool {
	for _, m := range j.policy.Rules.GroupsOf(key, &j.matches) {
		if string(m.Group) == a.name {
			return true
		}
	}
	return false
}

// claim adds keys to what d's write claims.
func (d *demand) claim(keys spans) {
	t, a := d.ticket(), d.account
	if t.wanted == nil {
		t.wanted = claim{}
	}
	t.wanted[a] = append(t.wanted[a], keys...).merged()
}

// spend claims keys for d's write, and admits it once no rival is left.
func (j *Judge) spend(d *demand, keys spans) (Need, error) {
	d.claim(keys)
	switch other := d.rival(keys); {
	case other == nil:
		return d.inTurn()
	case d.ticket().late && !j.wayDown(d):
		return d.giveUp()
	default:
		return d.waitBehind(other)
	}
}

// setClaim replaces t's claim. It is set while t still waits, or a stream of
// rewrites could keep the keys busy for ever.
func (j *Judge) setClaim(t *Ticket, c claim) {
	for a := range t.claim {
		a.claims = without(a.claims, t)
	}
	if t.claim != nil && c == nil {
		j.wakeFollowers(t)
	}
	t.claim = c
	for a := range c {
		a.claims = append(a.claims, t)
	}
}

// yieldsTo reports whether t must respect other's claim. Among writes that
// still wait the earlier goes first, so they cannot wait for each other.
func (t *Ticket) yieldsTo(other *Ticket) bool {
	return other != t && (other.phase != arriving || (other.seq < t.seq && !t.late))
}

// claimant returns a write that spends a key which d's branch would put back.
// room is what the charge leaves of s.
func (d *demand) claimant(s *space, room int64) *Ticket {
	for _, other := range d.account.claims {
		if !d.ticket().yieldsTo(other) {
			continue
		}
		for _, p := range d.puts() {
			if p.lasting() > 0 && other.claim[d.account].contain(p.key.name) && (other.phase == arriving || !d.harmless(s, p, room)) {
				return other
			}
		}
	}
	return nil
}

// harmless reports whether p may run before or after an admitted Txn that spends
// its key. That spares most shrinks the wait for a Txn whose reply was lost.
func (d *demand) harmless(s *space, p *put, room int64) bool {
	k := p.key
	if p.trusted() { // it does not run after the Txn at all
		return p.size <= k.entry.Size
	}
	// Once p has run, the key's old size is gone, whichever came first.
	change := s.of(growthTo(0, max(k.peak, p.size))) - s.of(growthTo(0, max(k.peak, k.entry.Size)))
	return len(d.puts()) == 1 && change <= room
}

// rival returns a write that could spend or put back the keys that d would spend.
func (d *demand) rival(keys spans) *Ticket {
	for _, other := range d.account.claims {
		if d.ticket().yieldsTo(other) && keys.overlap(other.claim[d.account]) {
			return other
		}
	}
	var first *Ticket
	for _, k := range d.account.keys {
		if k.peak > 0 && keys.contain(k.name) && (first == nil || k.admitted.branch.ticket.seq < first.seq) {
			first = k.admitted.branch.ticket
		}
	}
	return first
}
