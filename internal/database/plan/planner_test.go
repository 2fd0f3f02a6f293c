package plan

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var start = time.Unix(1_200_000_000, 0) // a turn of the first of three members begins

// three has a quota of 100, so that sizes are percentages. a leads.
func three(size, inUse int64, changes ...func(*Etcd)) Etcd {
	e := Etcd{Revision: 1000, Began: start, Ended: start}
	for i, name := range []string{"a", "b", "c"} {
		e.Members = append(e.Members, Member{ID: uint64(i + 1), Name: name, Leader: i == 0, Version: "3.7.4", Size: size, InUse: inUse, Quota: 100})
	}
	for _, change := range changes {
		change(&e)
	}
	return e
}

func alarm(e *Etcd)     { e.NoSpace = true }
func noHistory(e *Etcd) { e.Revision = 1 }
func cDown(e *Etcd)     { e.Members[2] = Member{ID: 3, Name: "c", Problem: "down"} }

func learner(m Member) func(*Etcd) {
	m.ID, m.Name, m.Learner = 9, "l", true
	return func(e *Etcd) { e.Members = append(e.Members, m) }
}

func describe(s Step) string {
	switch s.Action {
	case Wait:
		return fmt.Sprint(s.Reason, " ", s.Member.Name)
	case Compact, Settle:
		return fmt.Sprint(s.Action, " ", s.Revision)
	}
	return fmt.Sprint(s.Action, " ", s.Member.Name)
}

func TestFirstStep(t *testing.T) {
	old, young := Goal{UpTo: 901, Keep: "keep", TightAt: 0.75}, Goal{Keep: "keep", TightAt: 0.75}
	braked, recent := old, old
	braked.Tight, recent.UpTo = true, 400
	for name, c := range map[string]struct {
		etcd Etcd
		goal Goal
		want string
	}{
		"room":                               {three(63, 63), old, "has_room "},
		"nearly tight: the older half":       {three(64, 64), old, "compact 451"},
		"little is old: all of that":         {three(64, 64), recent, "compact 400"},
		"tight: all that is old":             {three(75, 75), old, "compact 901"},
		"tight by the brake's reckoning":     {three(50, 50), braked, "compact 901"},
		"another's compaction must show":     {three(70, 70, func(e *Etcd) { e.Compacted = 7 }), old, "settle 7"},
		"compacts with a member down":        {three(90, 90, cDown), old, "compact 901"},
		"nothing is old, under NOSPACE":      {three(99, 99, alarm), young, "keeping_history b"},
		"live data":                          {three(99, 99, alarm, noHistory), young, "live_data b"},
		"mostly free, but not large":         {three(79, 5), young, "has_room "},
		"large, but it would not pay":        {three(85, 76), young, "keeping_history a"},
		"large, and it pays":                 {three(80, 70), young, "awaiting_turn b"},
		"a little pays if it ends NOSPACE":   {three(99, 93, alarm), young, "awaiting_turn b"},
		"no defragmentation with one down":   {three(90, 10, cDown), young, "member_unhealthy c"},
		"a learner that is down is no bar":   {three(90, 10, learner(Member{Problem: "down"})), young, "awaiting_turn b"},
		"an unsafe version":                  {three(90, 10, func(e *Etcd) { e.Members[0].Version = "3.5.22" }), young, "unsafe_version a"},
		"every file has room":                {three(94, 90, alarm), young, "disarm "},
		"one file is unseen":                 {three(10, 10, alarm, cDown), young, "member_unhealthy c"},
		"a learner's file is unseen":         {three(10, 10, alarm, learner(Member{Problem: "down"})), young, "member_unhealthy l"},
		"a learner's file is full":           {three(10, 10, alarm, learner(Member{Size: 96, InUse: 10, Quota: 100})), young, "learner_full l"},
		"a learner has no file yet":          {three(10, 10, alarm, learner(Member{Problem: "new", NotStarted: true})), young, "disarm "},
		"a command that may not defragment":  {three(99, 10, alarm, func(e *Etcd) { e.Members[0].Version = "3.6.4" }), Goal{Once: true}, "unsafe_version a"},
		"CORRUPT stops everything":           {three(99, 99, alarm, func(e *Etcd) { e.Corrupt = true }), old, "corrupt "},
		"so does an unknown quota":           {three(99, 99, alarm, func(e *Etcd) { e.Members[1].Quota = 0 }), old, "no_quota b"},
		"and a list that cannot be read":     {Etcd{Problem: "down"}, old, "unreachable "},
		"another reclaimer is at its member": {three(90, 10, cDown, func(e *Etcd) { e.Members[2].Defragmenting = true }), young, "member_busy c"},
	} {
		if got := describe(New().Next(c.etcd, c.goal)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestSafeVersions(t *testing.T) {
	for version, want := range map[Version]bool{
		"3.3.27": false, "3.4.37": false, "3.4.38": true, "3.5.0": false, "3.5.22": false, "3.5.23": true,
		"3.6.4": false, "3.6.5": true, "3.7.0": true, "3.10.1": true, "4.0.0": true, "": false, "unknown": false,
	} {
		if version.defragmentsSafely() != want {
			t.Errorf("%q is safe: %t", version, !want)
		}
	}
}

// times returns at which seconds of an hour the action is taken, on an etcd that never changes.
func times(e Etcd, action Action, size int64, err error) (seconds []int) {
	p := New()
	for second := range 3600 {
		e.Began = start.Add(time.Duration(second) * time.Second)
		e.Ended = e.Began
		if s := p.Next(e, Goal{UpTo: 1000, TightAt: 0.75}); s.Action == action {
			seconds = append(seconds, second)
			p.Did(s, size, err, e.Ended)
		}
	}
	return seconds
}

func TestWhatDoesNotHelpIsNotRepeatedInALoop(t *testing.T) {
	for name, seconds := range map[string][]int{
		"a defragmentation that fails":         times(three(90, 10), Defragment, 0, errors.New("disk full")),
		"a defragmentation that frees nothing": times(three(90, 10), Defragment, 90, nil),
		"a compaction that fails":              times(three(90, 90), Compact, 0, errors.New("denied")),
		"an alarm that comes back":             times(three(10, 10, alarm), Disarm, 0, nil),
	} {
		if len(seconds) < 5 || len(seconds) > 10 || seconds[1]-seconds[0] > 30 {
			t.Errorf("%s is tried at %v", name, seconds)
		}
	}
}

// A file that grows back with each round of history would only use its free pages again.
func TestAFileThatGrowsBackIsLeftAloneUnlessItMustShrink(t *testing.T) {
	one := func(e *Etcd) { e.Members, e.Revision = e.Members[:1], 1 }
	if seconds := times(three(85, 60, one), Defragment, 60, nil); len(seconds) != 1 {
		t.Errorf("a file of 85%% is defragmented %d times in an hour", len(seconds))
	}
	if seconds := times(three(90, 60, one), Defragment, 60, nil); len(seconds) < 2 {
		t.Errorf("a file of 90%% is defragmented at %v", seconds)
	}
}

func TestHalfEmptyPagesAreTriedOnce(t *testing.T) {
	p, e := New(), three(99, 99, alarm, noHistory)
	// tries runs for an hour, in which no defragmentation frees anything.
	tries := func(live int64) (n int) {
		for range 3600 {
			e.Began = e.Began.Add(time.Second)
			e.Ended = e.Began
			if s := p.Next(e, Goal{TightAt: 0.75, Live: live}); s.Action == Defragment {
				n++
				p.Did(s, 99, nil, e.Ended)
			}
		}
		return n
	}
	if got := []int{tries(0), tries(96), tries(60), tries(58), tries(40)}; !slices.Equal(got, []int{0, 0, 3, 0, 3}) {
		t.Errorf("as live data shrank, three members were defragmented %v times", got)
	}
}

func TestAges(t *testing.T) {
	var ages Ages
	at := func(second int, revision int64) int64 {
		return ages.Older(100*time.Second, Etcd{Revision: revision, Ended: start.Add(time.Duration(second) * time.Second)})
	}
	// etcd gains a revision each second.
	answers := map[int64]bool{}
	for second := 1; second <= 1000; second++ {
		got := at(second, int64(second))
		if answers[got] = true; got > int64(max(second-100, 0)) || got < int64(second-110) {
			t.Fatalf("at %d s, revision %d is old", second, got)
		}
	}
	if len(answers) > 100 || len(ages.marks) > 12 {
		t.Errorf("%d answers from %d marks", len(answers), len(ages.marks))
	}
	if got := at(1001, 0); got < 890 {
		t.Errorf("while etcd does not answer, revision %d is old", got)
	}
	restored := ages.Older(100*time.Second, Etcd{Revision: 1500, Anew: true, Ended: start.Add(1002 * time.Second)})
	if later := at(1050, 2000); restored != 0 || later != 0 {
		t.Errorf("after a restore, revisions %d and %d are old", restored, later)
	}
}

// TestNoTwoMembersAtOnce runs replicas whose clocks and calls are off, and that
// each see another leader, so that their order of members is no guard.
func TestNoTwoMembersAtOnce(t *testing.T) {
	const tick = 50 * time.Millisecond
	type replica struct {
		*Planner
		skew      time.Duration
		next      time.Time // when it looks again
		call      *Step
		arrivesAt time.Time
	}
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
		replicas := make([]replica, 4)
		for i := range replicas {
			replicas[i] = replica{Planner: New(), skew: upTo(time.Second)}
		}
		var busyUntil [3]time.Time
		defragmented := 0
		for now := start; now.Before(start.Add(3 * time.Minute)); now = now.Add(tick) {
			for i := range replicas {
				r := &replicas[i]
				if r.call != nil && !now.Before(r.arrivesAt) {
					m := int(r.call.Member.ID - 1)
					if other := slices.IndexFunc(busyUntil[:], now.Before); other >= 0 && other != m {
						t.Fatalf("seed %d: members %d and %d are defragmented at once", seed, other, m)
					}
					busyUntil[m], defragmented = now.Add(upTo(6*time.Second)), defragmented+1
					r.Did(*r.call, 10, nil, busyUntil[m].Add(r.skew))
					r.call, r.next = nil, busyUntil[m]
				}
				if r.call != nil || now.Before(r.next) {
					continue
				}
				e := three(90, 10) // the files fill again at once
				e.Began, e.Ended = now.Add(r.skew), now.Add(r.skew)
				for m := range e.Members {
					if e.Members[m].Leader = m == i%3; now.Before(busyUntil[m]) {
						e.Members[m].Problem, e.Members[m].Defragmenting = "no answer", true
					}
				}
				if s := r.Next(e, Goal{TightAt: 0.75}); s.Action == Defragment {
					r.call, r.arrivesAt = &s, now.Add(upTo(900*time.Millisecond))
				}
				r.next = now.Add(upTo(time.Second))
			}
		}
		if defragmented < 10 {
			t.Fatalf("seed %d: only %d defragmentations", seed, defragmented)
		}
	}
}

func TestALeaderHandsOverOnlyBeforeALongPause(t *testing.T) {
	for inUse, want := range map[int64]Action{longFile - 1: Defragment, longFile: HandOver} {
		p, goal := New(), Goal{TightAt: 0.75}
		e := three(1, 1, func(e *Etcd) { e.Members[0].Size, e.Members[0].InUse, e.Members[0].Quota = 4*inUse, inUse, 4*inUse })
		p.Next(e, goal)
		e.Began = start.Add(3 * turnLength)
		e.Ended = e.Began
		if s := p.Next(e, goal); s.Action != want || s.Member.Name != "a" || want == HandOver && s.Heir.Name != "b" {
			t.Errorf("with %d in use: %+v", inUse, s)
		}
	}
}
