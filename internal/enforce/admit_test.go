package enforce

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func nested(then, otherwise []Op) Op { return Op{Kind: Txn, Then: then, Else: otherwise} }

func TestShapesOfTxnInAFullGroup(t *testing.T) {
	// The group holds /a/1 of 600 and /a/2 of 300, and has room for 100.
	for name, c := range map[string]struct {
		ops  []Op
		fits bool
	}{
		"exactly to the limit":          {[]Op{sized("/a/3", 100)}, true},
		"one byte past":                 {[]Op{sized("/a/3", 101)}, false},
		"two puts add up":               {[]Op{sized("/a/3", 51), sized("/a/4", 50)}, false},
		"update counts its growth":      {[]Op{sized("/a/1", 700)}, true},
		"outside the group":             {[]Op{sized("/b", 5000)}, true},
		"ignore_value":                  {[]Op{{Kind: Put, Key: []byte("/a/1"), KeepValue: true}, sized("/a/3", 100)}, true},
		"rename":                        {[]Op{del("/a/1"), sized("/a/3", 700)}, true},
		"rename that grows too much":    {[]Op{del("/a/1"), sized("/a/3", 701)}, false},
		"shrink pays for growth":        {[]Op{sized("/a/1", 100), sized("/a/2", 900)}, true},
		"range delete pays":             {[]Op{delRange("/a/1", "/a/3"), sized("/a/3", 1000)}, true},
		"overlapping deletes pay once":  {[]Op{delRange("/a/2", "/a/3"), del("/a/2"), sized("/a/3", 401)}, false},
		"delete in another group":       {[]Op{del("/other"), sized("/a/3", 101)}, false},
		"deleted, then put back":        {[]Op{delRange("/a/2", "\x00"), sized("/a/2", 401)}, false},
		"put, then deleted again":       {[]Op{sized("/a/9", 5000), delRange("/a/8", "\x00")}, true},
		"nested sides are alternatives": {[]Op{nested([]Op{sized("/a/3", 100)}, []Op{sized("/a/4", 100)})}, true},
		"nested at its worst":           {[]Op{nested(nil, []Op{sized("/a/4", 101)})}, false},
		"nested siblings add up":        {[]Op{nested([]Op{sized("/a/3", 60)}, nil), nested([]Op{sized("/a/4", 60)}, nil)}, false},
		"nested delete may not run":     {[]Op{nested([]Op{del("/a/1")}, nil), sized("/a/3", 101)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, underA(t, hard(1000)), func(w *world) {
				w.commit(sized("/a/1", 600), sized("/a/2", 300), sized("/other", 900))
				if c.fits {
					w.passes(c.ops...)
				} else {
					w.refused(c.ops...)
				}
				if used := w.group("a").Bytes; used > 1000 {
					w.Fatalf("group holds %d", used)
				}
				w.atRest()
			})
		})
	}
}

func TestAWriteThatFitsAsksEtcdNothing(t *testing.T) {
	inWorld(t, underA(t, hard(1000)), func(w *world) {
		w.lag()
		before := w.heads
		for i := range 10 {
			w.passes(sized(fmt.Sprint("/a/", i), 100))
		}
		if w.heads != before {
			w.Fatalf("asked etcd %d times", w.heads-before)
		}
	})
}

func TestWaitersAreServedInOrder(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		failing := w.admit(sized("/a/1", 50))
		large := w.admitLater(sized("/a/2", 100))
		small := w.admitLater(sized("/a/3", 10))
		failing.NotWritten()
		v := <-large
		v.Committed(w.commit(sized("/a/2", 100)))
		if v.Then != nil || (<-small).Then == nil {
			w.Fatal("the small write overtook the large one")
		}
	})
}

func TestAWriteInFlightIsNoReasonToRefuse(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		w.admit(sized("/a/1", 100))
		var unavailable *Unavailable
		if err := w.write(sized("/a/2", 100)); !errors.As(err, &unavailable) {
			w.Fatalf("got %v, want Unavailable", err)
		}
	})
}

func TestABlockedLockHoldsNoRoom(t *testing.T) {
	for _, op := range []Op{{Kind: Put, Key: []byte("/a/l/7a"), Blocking: true}, {Kind: Put, Key: []byte("/a/l/"), AnySuffix: true, Blocking: true}} {
		inWorld(t, underA(t, hard(100)), func(w *world) {
			v, _ := w.e.Admit(w.Context(), &op, nil)
			w.commit(sized("/a/l/7a", 7))
			if n := w.e.Health().Reservations; v.Empty() || n != 0 {
				w.Fatalf("%d holds after the watch showed the key", n)
			}
			v.Unknown()
			_, _ = w.e.Admit(w.Context(), &op, nil) // writes nothing, never answers
			w.atRest()
		})
	}
}

func TestWarnModeCountsWhatHardModeWouldRefuse(t *testing.T) {
	inWorld(t, underA(t, keyspace.Settings{MaxBytes: new(int64(100))}), func(w *world) {
		start := time.Now()
		w.lag()
		w.passes(sized("/a/1", 100))
		w.commit(del("/a/1"))
		w.passes(sized("/a/2", 100))
		w.passes(del("/a/2"), sized("/a/3", 100))
		w.admit(sized("/a/4", 500)).NotWritten() // a failed compare
		w.passes(sized("/a/5", 10))              // the one violation
		w.passes(sized("/a/3", 95))
		w.commit(sized("/a/direct", 50))
		w.deliver()
		if g := w.group("a"); g.Warned != 1 || g.State != Exceeded || time.Since(start) != 0 {
			w.Fatalf("group = %+v after %v", g, time.Since(start))
		}
	})
}

func TestAnUnauthorizedCallerNeitherQueuesNorLearns(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		denied := errors.New("denied")
		write := new(sized("/a/1", 100))
		deny := func(context.Context) error { return denied }
		first, err := w.e.Admit(w.Context(), write, deny)
		if err != nil {
			w.Fatalf("a write that fits was checked: %v", err)
		}
		write = new(sized("/a/2", 100))
		if _, err := w.e.Admit(w.Context(), write, deny); !errors.Is(err, denied) {
			w.Fatalf("got %v", err)
		}
		first.NotWritten()
		w.atRest()
	})
}

func TestWritesRefusedWhateverTheirSize(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		for want, write := range map[error]*Op{
			ErrReservedKey: {Kind: Txn, Else: []Op{nested([]Op{sized("/quotaproxy/x", 20)}, nil)}},
			ErrTooManyOps:  {Kind: Txn, Then: make([]Op, MaxOps+1)},
		} {
			if _, err := w.e.Admit(w.Context(), write, nil); !errors.Is(err, want) {
				w.Fatalf("got %v, want %v", err, want)
			}
		}
	})
}

func TestNewRulesCountExistingKeysAndWritesInFlight(t *testing.T) {
	inWorld(t, Options{Rules: compile(t)}, func(w *world) {
		w.passes(sized("/a/1", 50))
		flying := w.admit(sized("/a/2", 50))
		w.e.SetRules(underA(t, hard(100)).Rules, nil, false)
		third := w.admitLater(sized("/a/3", 50))
		flying.Committed(w.commit(sized("/a/2", 50)))
		if (<-third).Then == nil {
			w.Fatal("admitted past the new limit")
		}
		w.e.SetRules(w.e.Policy().Rules, nil, true)
		w.passes(sized("/a/3", 50))
		w.atRest()
	})
}

func TestWriteRate(t *testing.T) {
	s := keyspace.Settings{Mode: new(keyspace.Hard), Rate: &keyspace.Rate{Bytes: 600, Per: time.Minute}}
	inWorld(t, underA(t, s), func(w *world) {
		w.passes(sized("/a/1", 200))
		w.commit(sized("/a/1", 200)) // through another replica
		w.passes(Op{Kind: Put, Key: []byte("/a/1"), KeepValue: true})
		if r := w.refusal(sized("/a/1", 200)); r.Setting != "max_write_rate" || !strings.Contains(r.Error(), "retry in 20s") {
			w.Fatalf("refusal = %v", r)
		}
		w.passes(sized("/a/1", 100))
		time.Sleep(29 * time.Second)
		w.refused(sized("/a/1", 200))
		time.Sleep(time.Second)
		w.passes(sized("/a/1", 200))
		time.Sleep(time.Minute)
		w.passes(sized("/a/1", 5000)) // larger than the budget, once the budget is whole
		w.refused(sized("/a/2", 10))
		if hot := w.e.Hottest("a", 5); len(hot) != 1 || string(hot[0].Key) != "/a/1" || hot[0].Writes != 6 || hot[0].Bytes != w.group("a").WrittenBytes {
			w.Fatalf("hottest = %+v", hot)
		}
		w.atRest()
	})
}

func TestHottestFindsOneKeyAmongMany(t *testing.T) {
	inWorld(t, underA(t, keyspace.Settings{}), func(w *world) {
		for i := range 1000 {
			w.commit(sized(fmt.Sprint("/a/", i), 100+i), sized("/a/hot", 300))
		}
		for _, group := range []string{"a", ""} {
			if hot := w.e.Hottest(group, 3); len(hot) != 1 || string(hot[0].Key) != "/a/hot" {
				w.Fatalf("hottest of %q = %+v", group, hot)
			}
			if top := w.e.Largest(group, 2); len(top) != 2 || string(top[0].Key) != "/a/999" || top[1].Size != 1098 {
				w.Fatalf("largest of %q = %+v", group, top)
			}
		}
	})
}

type idleSource struct{}

func (idleSource) Head(context.Context) (int64, error) { return 0, nil }
func (idleSource) Walk(context.Context, []byte, []byte, func([]byte, accounting.Entry) bool) error {
	return nil
}

// BenchmarkAdmit is a Kubernetes update's whole way: admission, the reply, the event.
func BenchmarkAdmit(b *testing.B) {
	e := New(kubernetes(b, hard(1<<40)))
	index, keys := accounting.NewIndex(), make([][]byte, 100_000)
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "/registry/configmaps/team-%04d/settings-%06d", i/100, i)
		index.Set(keys[i], accounting.Entry{Size: 4096})
	}
	e.Replace(index, 1)
	e.Following()
	go e.Run(b.Context(), idleSource{})
	if err := e.CatchUp(b.Context()); err != nil {
		b.Fatal(err)
	}
	value, revision := make([]byte, 4096), int64(1)
	write, changes := new(Op), make([]accounting.Change, 1)
	b.ReportAllocs()
	for b.Loop() {
		revision++
		key := keys[revision*7919%int64(len(keys))]
		*write = Op{Kind: Put, Key: key, Value: value}
		v, _ := e.Admit(b.Context(), write, nil)
		v.Committed(revision)
		changes[0] = accounting.Change{Key: key, Entry: accounting.NewEntry(key, value, revision)}
		e.Apply(changes)
	}
}

func TestStateOf(t *testing.T) {
	limits := keyspace.Limits{MaxBytes: 100, MaxKeys: keyspace.NoLimit, WarnAt: 0.8}
	for bytes, want := range map[int64]State{0: OK, 79: OK, 80: Warning, 99: Warning, 100: Exceeded, 500: Exceeded} {
		if got := stateOf(accounting.Usage{Bytes: bytes, Keys: 999}, &limits); got != want {
			t.Errorf("%d bytes: %s, want %s", bytes, got, want)
		}
	}
}
