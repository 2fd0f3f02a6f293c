package judge_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

var seeds = flag.Uint64("seeds", 90, "how many simulations to run")

// etcd gives up on a proposal after this long.
const proposalTimeout = 7 * time.Second

var errFault = errors.New("a fault")

// simulation takes one step at a time, in an order that only the seed decides.
// promises_test.go has what it checks on the way.
type simulation struct {
	*world
	random    *rand.Rand
	faults    bool // the watch breaks, replies are lost, and time passes
	whenStale judge.StalePolicy
	uncounted bool // the replicas are not told their number

	groups  []*group
	records map[*call]*record
	sent    []*call // until etcd has run them and their outcome is reported
	answers map[*replica]func(error)
	authors map[int64]*call // by revision
	seen    map[string]int
}

// record is what the simulation remembers of a call.
type record struct {
	head, shown         int64 // etcd's revision and the ledger's, when it arrived
	arrived, sent       time.Time
	ran, reported, lost bool
}

func TestSimulation(t *testing.T) {
	seen := map[string]int{}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			s := &simulation{
				world: newWorld(t), random: rand.New(rand.NewPCG(seed, 0)), seen: seen,
				records: map[*call]*record{}, answers: map[*replica]func(error){}, authors: map[int64]*call{},
				groups: []*group{{name: "all", prefix: "/a/"}, {name: "low", prefix: "/a/0"}, {name: "high", prefix: "/a/1"}},
			}
			replicas := 1 + int(seed%3)
			s.pickLimits()
			count := replicas
			if s.uncounted = seed%2 == 1; s.uncounted {
				count = 0
			}
			if seed%18 == 5 {
				replicas = 8
			}
			for range replicas {
				s.addReplica(s.policy()).tell(func(j *judge.Judge) { j.SetReplicas(count) })
			}
			for range 6 {
				s.round()
			}
		})
	}
	if t.Failed() || seen["rounds"] < 6*int(*seeds) {
		return
	}
	for _, event := range []string{"admitted", "refused", "unavailable", "unchecked", "else", "nested else", "lost", "near the bound", "alone", "estimated", "grew after an inquiry"} {
		if seen[event] < int(*seeds) {
			t.Errorf("%q came up only %d times", event, seen[event])
		}
	}
}

// round goes from rest to rest.
func (s *simulation) round() {
	s.seen["rounds"]++
	s.faults = s.oneIn(2)
	s.whenStale = []judge.StalePolicy{judge.Allow, judge.Estimate, judge.Estimate, judge.Reject, judge.Reject}[s.random.IntN(5)]
	if s.oneIn(4) { // a client that goes round the proxy may take a group over its limit
		s.etcd.commit([]op{{key: s.keys()(), size: 1500}}, nil)
	}
	for _, r := range s.replicas {
		r.setStalePolicy(s.whenStale)
	}
	s.drain()
	s.resetBounds()
	for range 600 {
		s.step(pick(s.random, s.replicas))
	}
	s.drain()
}

func (s *simulation) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func pick[T *call | *replica](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (s *simulation) step(r *replica) {
	switch n := s.random.IntN(1000); {
	case n < 170 && len(r.waiting) < 8:
		c := r.submit(s.randomTxn())
		s.records[c] = &record{head: s.etcd.head(), shown: r.shown, arrived: s.now}
	case n < 500:
		s.advanceOne(r)
	case n < 750 && len(s.sent) > 0:
		s.carry(pick(s.random, s.sent))
	case n < 870:
		s.show(r)
	case n < 950:
		s.readHead(r)
	case n < 960: // a lease expires
		s.etcd.commit([]op{{key: s.keys()()}}, nil)
	case n < 963 && len(r.waiting) > 0: // a client hangs up
		c := pick(s.random, r.waiting)
		c.leave()
		r.tell(func(j *judge.Judge) { j.Release(c.Ticket) })
	case n < 965:
		s.pickLimits()
		for _, r := range s.replicas {
			r.setPolicy(s.policy())
		}
	case s.faults:
		s.fault(r)
	}
}

func (s *simulation) fault(r *replica) {
	switch n := s.random.IntN(12); {
	case n == 0:
		r.interrupt(errFault)
	case n == 1:
		r.scan()
	case n < 6 && !r.following:
		r.follow()
	default:
		s.pass(time.Duration(s.random.IntN(1500)) * time.Millisecond)
	}
}

// pass lets time go by. etcd then drops the proposals that it has sat on for too long.
func (s *simulation) pass(d time.Duration) {
	for _, c := range s.sent {
		if rec := s.records[c]; s.now.Add(d).Sub(rec.sent) > proposalTimeout {
			rec.ran = true
		}
	}
	s.world.pass(d)
}

func (s *simulation) advanceOne(r *replica) (advanced bool) {
	awake := slices.DeleteFunc(slices.Clone(r.waiting), func(c *call) bool { return !c.awake })
	if len(awake) == 0 {
		return false
	}
	c := pick(s.random, awake)
	meeting := c.need
	if c.advance() {
		s.checkVerdict(c)
		s.records[c].sent, s.sent = s.now, append(s.sent, c)
	} else if meeting == judge.Nothing {
		s.checkWait(c)
	}
	return true
}

// carry takes a call that was sent one step further.
func (s *simulation) carry(c *call) {
	rec := s.records[c]
	switch {
	case !rec.reported && s.faults && s.oneIn(25):
		c.loseReply()
		s.noteLost(c)
		rec.reported, rec.ran = true, rec.ran || s.oneIn(2)
	case !rec.ran && rec.lost && s.faults && !s.oneIn(40): // what is lost is often slow too
	case !rec.ran:
		rec.ran = true
		before, head := s.etcd.now(), s.etcd.head()
		s.seen["else"] += s.etcd.pick(c.txn)
		c.run(func() int {
			side := s.random.IntN(2)
			s.seen["nested else"] += side
			return side
		})
		if s.etcd.head() > head {
			s.authors[c.revision] = c
		}
		s.checkCommit(before)
	case !rec.reported:
		rec.reported = true
		c.reply()
	}
	if rec.ran && rec.reported {
		s.sent = slices.DeleteFunc(s.sent, func(other *call) bool { return other == c })
	}
}

func (s *simulation) show(r *replica) bool {
	defer s.checkLedger(r)
	defer s.checkAuthor(r, r.shown+1, r.judge.SawOthers())
	return r.show(func() {
		if s.oneIn(4) {
			s.advanceOne(r)
		}
	})
}

// readHead begins or ends a read of etcd's revision.
func (s *simulation) readHead(r *replica) bool {
	answer := s.answers[r]
	switch {
	case answer != nil && s.faults && s.oneIn(40):
		answer(errFault)
	case answer != nil:
		answer(nil)
	case r.headDue():
		s.answers[r] = r.askHead()
		return true
	}
	delete(s.answers, r)
	return answer != nil
}

// drain ends the faults and lets everything finish. Time passes only for holds.
func (s *simulation) drain() {
	faults := s.faults
	defer func() { s.faults = faults }()
	s.faults = false
	for _, r := range s.replicas {
		r.follow()
	}
	for start := s.now; ; s.pass(500 * time.Millisecond) {
		for busy := true; busy; {
			if busy = len(s.sent) > 0; busy {
				s.carry(s.sent[0])
			}
			for _, r := range s.replicas {
				busy = s.show(r) || s.readHead(r) || s.advanceOne(r) || busy
			}
		}
		if s.checkRest() {
			return
		}
		if s.now.Sub(start) > 2*judge.Grace {
			s.Fatal("a hold never ends")
		}
	}
}

func (s *simulation) pickLimits() {
	for i, g := range s.groups {
		g.hard = !s.oneIn(12)
		g.limit = [2]int64{int64(2400-700*i) + 100*s.random.Int64N(4), int64(9-3*i) + s.random.Int64N(2)}
		if s.oneIn(5) {
			g.limit[s.random.IntN(2)] = unlimited
		}
		g.loosen()
	}
}

// policy sometimes has one more rule, so that the keys are regrouped.
func (s *simulation) policy() keyspace.Policy {
	var rules []keyspace.Rule
	for _, g := range s.groups {
		rule := keyspace.Rule{Name: g.name, Prefixes: []string{g.prefix}}
		if g.hard {
			rule.Mode = new(keyspace.Hard)
		}
		if g.limit[0] != unlimited {
			rule.MaxBytes = new(g.limit[0])
		}
		if g.limit[1] != unlimited {
			rule.MaxKeys = new(g.limit[1])
		}
		rules = append(rules, rule)
	}
	if s.oneIn(2) {
		rules = append(rules, keyspace.Rule{Name: "watched", Prefixes: []string{"/"}})
	}
	compiled, err := keyspace.Compile(rules)
	if err != nil {
		s.Fatal(err)
	}
	return keyspace.Policy{Rules: compiled}
}

// keys returns a source of keys that does not repeat itself.
func (s *simulation) keys() func() string {
	order := s.random.Perm(14)
	return func() (key string) {
		key, order = fmt.Sprintf("/a/%02d", order[0]), order[1:]
		return key
	}
}

func (s *simulation) randomTxn() (t txn) {
	key := s.keys()
	put := func() op {
		o := op{key: key(), size: 10 + s.random.Int64N(500)}
		if old := s.etcd.now()[o.key].size; old > 20 && s.oneIn(3) {
			o.size = old - s.random.Int64N(2)*10
		}
		return o
	}
	branch := func() []op {
		switch s.random.IntN(12) {
		case 0, 1, 2:
			return []op{{key: key()}, put()}
		case 3:
			return []op{put(), put(), put()}
		case 4:
			return []op{{sides: [][]op{{put(), {key: key()}}, {put()}}}, {key: key()}}
		case 5:
			return []op{{key: "/a/11", end: "\x00"}, put()}
		case 6:
			return []op{put(), {key: "/a/12", end: "\x00"}}
		}
		return []op{put()}
	}
	if t.branches[0] = branch(); s.oneIn(2) {
		return t
	}
	// The client compares with what it read a moment ago.
	read := s.etcd.states[max(0, s.etcd.head()-s.random.Int64N(3))]
	guarded := putsOf(t.branches[0])[0].key
	if s.oneIn(4) {
		guarded = s.keys()()
	}
	if t.guards = map[string]int64{guarded: read[guarded].revision}; s.oneIn(2) {
		t.branches[1] = branch()
	}
	return t
}
