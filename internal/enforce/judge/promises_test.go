package judge_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
)

const unlimited = int64(1) << 50

// group is a rule as the model knows it. Each pair is bytes and keys.
type group struct {
	name, prefix string
	hard         bool
	limit        [2]int64
	// bound is what the promises allow until the next rest: the highest limit
	// since the last, or what the group held then, plus the stated exceptions.
	bound, excused [2]int64
	largest        [2]int64 // of the writes admitted since, by which each other replica may overshoot
	unwary         [2]int64 // what one replica that seemed alone may add to that
}

func (g *group) holds(k keys) [2]int64 {
	bytes, count := k.under(g.prefix)
	return [2]int64{bytes, count}
}

func (g *group) loosen() {
	for i := range g.bound {
		if g.bound[i] = max(g.bound[i], g.limit[i]); !g.hard {
			g.bound[i] = unlimited
		}
	}
}

func (s *simulation) resetBounds() {
	for _, g := range s.groups {
		g.bound, g.excused, g.largest, g.unwary = g.holds(s.etcd.now()), [2]int64{}, [2]int64{}, [2]int64{}
		g.loosen()
	}
}

// excuse lets the groups go as much further as the call puts.
func (s *simulation) excuse(c *call) {
	for _, g := range s.groups {
		for _, p := range putsOf(slices.Concat(c.branches[:]...)) {
			if strings.HasPrefix(p.key, g.prefix) {
				g.excused[0], g.excused[1] = g.excused[0]+p.size, g.excused[1]+1
			}
		}
	}
}

// noteLost excuses a write of unknown outcome from its replica's share.
func (s *simulation) noteLost(c *call) {
	s.records[c].lost = true
	if s.seen["lost"]++; len(s.replicas) > 1 {
		s.excuse(c)
	}
}

// checkCommit: hard means hard, at every revision.
func (s *simulation) checkCommit(before keys) {
	for _, g := range s.groups {
		for i, held := range g.holds(s.etcd.now()) {
			others := int64(len(s.replicas)-1) * g.largest[i]
			if bound := g.bound[i] + g.excused[i] + others + g.unwary[i]; held > bound {
				s.Fatalf("revision %d: %s went from %v to %v, past %d", s.etcd.head(), g.name, g.holds(before), g.holds(s.etcd.now()), bound)
			} else if held > bound*9/10 {
				s.seen["near the bound"]++
			}
		}
	}
}

// checkLedger: the ledger equals a scan at its revision.
func (s *simulation) checkLedger(r *replica) {
	for _, g := range s.groups {
		used, _ := r.judge.Ledger().Group(g.name)
		if want := g.holds(s.etcd.states[r.shown]); want != [2]int64{used.Bytes, used.Keys} {
			s.Fatalf("revision %d: the ledger has %v in %s, and etcd had %v", r.shown, used, g.name, want)
		}
	}
}

// checkAuthor: a proxy does not take its own puts for a replica's. It may have let
// go of a write whose reply was lost.
func (s *simulation) checkAuthor(r *replica, revision int64, before time.Time) {
	if c := s.authors[revision]; c != nil && c.via == r && !s.records[c].lost && r.judge.SawOthers() != before {
		s.Fatalf("revision %d: the proxy took its own %+v for another's", revision, c.ran)
	}
}

// checkWait: warn mode delays nothing.
func (s *simulation) checkWait(c *call) {
	if !slices.ContainsFunc(s.groups, func(g *group) bool {
		return g.hard && slices.ContainsFunc(putsOf(slices.Concat(c.branches[:]...)), func(p op) bool { return strings.HasPrefix(p.key, g.prefix) })
	}) {
		s.Fatalf("%+v is in no hard group, and needs %d", c.txn, c.need)
	}
}

// checkVerdict: there are no false refusals, and there is always a way down.
func (s *simulation) checkVerdict(c *call) {
	rec, stale := s.records[c], c.via.judge.Stale()
	for i, verdict := range c.verdicts() {
		if refusal, ok := errors.AsType[*judge.Refusal](verdict); ok {
			s.seen["refused"]++
			s.checkRefusal(c, c.branches[i], refusal)
		} else if verdict != nil {
			s.seen["unavailable"]++
			if strings.Contains(verdict.Error(), "not caught up") && s.etcd.pick(c.txn) == i && !slices.ContainsFunc(s.etcd.states[rec.head:], s.netGrownBy(c.branches[i])) {
				s.Fatalf("%+v freed what it put, and got: %v", c.branches[i], verdict)
			}
			if !stale && s.now.Sub(rec.arrived) < judge.MaxWait || !slices.ContainsFunc(s.etcd.states[rec.shown:], grownBy(c.branches[i])) {
				s.Fatalf("%+v did not grow, or did not wait, and got: %v", c.branches[i], verdict)
			}
		} else if !c.Empty() {
			s.seen["admitted"]++
			if stale && s.whenStale != judge.Allow && grownBy(c.branches[i])(s.etcd.now()) {
				s.seen[map[bool]string{false: "estimated", true: "grew after an inquiry"}[c.inquired]]++
			}
			s.noteAdmitted(c.branches[i], c.via.judge.SeemsAlone())
		}
	}
	if c.Unchecked {
		s.seen["unchecked"]++
	}
	// The estimate takes etcd's word for a key, which a delete may have overtaken.
	if late := s.now.Sub(rec.arrived) >= judge.MaxWait; stale && (s.whenStale == judge.Allow || s.whenStale == judge.Estimate && c.inquired) || len(s.replicas) > 1 && (stale || late) {
		s.excuse(c)
	}
}

func (s *simulation) noteAdmitted(ops []op, alone bool) {
	for _, g := range s.groups {
		puts := keys{}
		puts.run(putsOf(ops), 0, nil)
		for i, n := range g.holds(puts) {
			g.largest[i] = max(g.largest[i], n)
			if alone && n > 0 && len(s.replicas) > 1 && g.limit[i] != unlimited {
				g.unwary[i] = max(g.unwary[i], g.limit[i]/8)
			}
		}
	}
	if alone {
		s.seen["alone"]++
	}
}

func grownBy(ops []op) func(keys) bool {
	return func(k keys) bool {
		return slices.ContainsFunc(putsOf(ops), func(p op) bool { return p.size > k[p.key].size })
	}
}

// netGrownBy reports whether ops, at their worst, add bytes or keys to some group.
func (s *simulation) netGrownBy(ops []op) func(keys) bool {
	return func(before keys) bool {
		for side := range 2 {
			after := maps.Clone(before)
			after.run(atWorst(ops, side, before), 0, nil)
			for _, g := range s.groups {
				if was, is := g.holds(before), g.holds(after); is[0] > was[0] || is[1] > was[1] {
					return true
				}
			}
		}
		return false
	}
}

func (s *simulation) checkRefusal(c *call, ops []op, refusal *judge.Refusal) {
	g := s.groups[slices.IndexFunc(s.groups, func(g *group) bool { return g.name == refusal.Group })]
	i := slices.Index([]string{"max_bytes", "max_keys"}, refusal.Setting)
	var lost int64 // a write of unknown outcome keeps its room
	if strings.Contains(refusal.Error(), "outcome is unknown") {
		for other, rec := range s.records {
			if rec.lost && other.via == c.via {
				puts := keys{}
				puts.run(putsOf(slices.Concat(other.branches[:]...)), 0, nil)
				lost += g.holds(puts)[i]
			}
		}
	}
	for _, state := range s.etcd.states[s.records[c].head:] {
		for side := range 2 {
			after := maps.Clone(state)
			after.run(atWorst(ops, side, state), 0, nil)
			if held := g.holds(after)[i]; g.hard && held > g.holds(state)[i] && held+lost > g.limit[i] {
				return
			}
		}
	}
	s.Fatalf("%+v fitted etcd all the while that it waited, and got: %v", ops, refusal)
}

// atWorst replaces each nested Txn by what grows in one of its sides.
func atWorst(ops []op, side int, state keys) (flat []op) {
	for _, o := range ops {
		if o.sides == nil {
			flat = append(flat, o)
			continue
		}
		flat = append(flat, slices.DeleteFunc(putsOf(o.sides[side]), func(p op) bool { return p.size <= state[p.key].size })...)
	}
	return flat
}

// checkRest reports whether all is at rest. With nothing in its way, no write
// may be left waiting.
func (s *simulation) checkRest() bool {
	rest := true
	for _, r := range s.replicas {
		if h := r.judge.Health(); h.Reservations > 0 || h.Stale {
			rest = false
		} else if len(r.waiting) > 0 {
			s.Fatalf("%+v was never woken; it needs %d", r.waiting[0].txn, r.waiting[0].need)
		}
	}
	if rest {
		clear(s.records)
	}
	return rest
}
