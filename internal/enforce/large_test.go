package enforce

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func tenants(t testing.TB, maxBytes int64) Options {
	return Options{Rules: compile(t, keyspace.Rule{Name: "t", Prefixes: []string{"/t/{tenant}/"}, Settings: hard(maxBytes)})}
}

// crowd fills /s/, which no rule selects, so that a delete across it needs Locate.
func (w *world) crowd() {
	ops := make([]Op, 4096)
	for i := range ops {
		ops[i] = sized(fmt.Sprint("/s/", i), 50)
	}
	w.commit(ops...)
}

func TestAWideDeleteEarnsExactlyItsCredit(t *testing.T) {
	inWorld(t, tenants(t, 100), func(w *world) {
		w.crowd()
		w.commit(sized("/t/a/1", 30), sized("/t/a/2", 30), sized("/t/a/3", 40), sized("/t/b/1", 100))
		around := []Op{delRange("/s/", "/t/a/2"), delRange("/t/a/3", "/t/a/4")}
		w.refused(append(around, sized("/t/a/9", 71))...)
		w.refused(append(around, sized("/t/a/9", 70), sized("/t/b/9", 10))...)

		// A key that arrives after the walk is credit too.
		w.commit(del("/t/a/1"))
		late := w.admit(sized("/t/a/0", 30))
		waiting := w.admitLater(append(around, sized("/t/a/9", 70))...)
		late.Committed(w.commit(sized("/t/a/0", 30)))
		v := <-waiting
		if v.Then != nil {
			w.Fatal(v.Then)
		}
		rewrite := w.admitLater(sized("/t/a/0", 30))
		v.Committed(w.commit(append(around, sized("/t/a/9", 70))...))
		if (<-rewrite).Then == nil {
			w.Fatal("a key that paid for the Txn was put back")
		}
		w.atRest()
	})
}

func TestOneTxnRenamesInThousandsOfFullGroups(t *testing.T) {
	inWorld(t, tenants(t, 20), func(w *world) {
		var old, renames []Op
		for i := range 2000 {
			old = append(old, sized(fmt.Sprintf("/t/%d/old", i), 20))
			renames = append(renames, del(fmt.Sprintf("/t/%d/old", i)), sized(fmt.Sprintf("/t/%d/new", i), 20))
		}
		w.commit(old...)
		if r := w.refusal(renames[1:]...); r.Group != "t/0" {
			w.Fatalf("refused by %s", r.Group)
		}
		v := w.admit(renames...)
		if v.Then != nil {
			w.Fatal(v.Then)
		}
		v.NotWritten()
		w.atRest()
	})
}

func TestALongRevisionIsNeverReportedInPart(t *testing.T) {
	e := New(tenants(t, 100))
	e.Replace(accounting.NewIndex(), 1)
	changes := make([]accounting.Change, 50*applyAtOnce)
	for i := range changes {
		changes[i] = accounting.Change{Key: fmt.Appendf(nil, "/t/a/%06d", i), Entry: accounting.Entry{Size: 20, ModRevision: 2}}
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { e.Apply(changes) })
	for e.Health().Revision < 2 {
		if r := e.Usage(); r.Total.Keys != (r.Revision-1)*int64(len(changes)) {
			t.Fatalf("%d keys at revision %d", r.Total.Keys, r.Revision)
		}
	}
	if g, _, _ := e.Group("t/a"); g.Keys != int64(len(changes)) {
		t.Fatalf("the revision was reached with %d keys", g.Keys)
	}
}

func TestInventedGroupsDoNotFillMemory(t *testing.T) {
	inWorld(t, tenants(t, 10), func(w *world) {
		w.e.Delivered(w.refusal(sized("/t/"+strings.Repeat("x", 1<<20)+"/", 2<<20)))
		time.Sleep(5*time.Second + tickEvery)
		if n := len(w.e.Usage().Groups); n != 0 {
			w.Fatal("a name of a megabyte is kept for its counter")
		}
		for i := range 2 * 1000 {
			w.e.Delivered(w.refusal(sized(fmt.Sprintf("/t/%d/", i), 20)))
		}
		time.Sleep(5 * time.Second)
		if n := len(w.e.Usage().Groups); n != 1000 {
			w.Fatalf("%d groups without a key are kept, want %d", n, 1000)
		}
	})
}

func TestALongNameIsCutInErrorsAndTheLog(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	o := tenants(t, 2<<20)
	o.Log = zap.New(core)
	inWorld(t, o, func(w *world) {
		prefix := "/t/" + strings.Repeat("x", 1<<20) + "/"
		w.passes(sized(prefix+"1", 2<<20))
		refusal := w.refusal(sized(prefix+"2", 2<<20))
		w.e.Delivered(refusal)
		synctest.Wait()
		lines := logs.FilterFieldKey("group").All()
		if text := fmt.Sprint(refusal, &Unavailable{Group: refusal.Group}, lines[0].ContextMap(), lines[1].ContextMap()); len(text) > 3000 {
			w.Fatalf("%d bytes of text", len(text))
		}
	})
}

func TestAGroupThatIsEmptiedKeepsItsCounters(t *testing.T) {
	inWorld(t, tenants(t, 100), func(w *world) {
		w.passes(sized("/t/a/1", 90))
		time.Sleep(time.Hour)
		w.commit(del("/t/a/1"))
		w.e.with(func(j *judge.Judge) { j.Sampled(accounting.Database{Compacted: w.revision + 1}) })
		time.Sleep(time.Minute)
		if g := w.group("t/a"); !g.Absent || g.WrittenBytes != 90 {
			w.Fatalf("group = %+v", g)
		}
	})
}

func TestAWriteLargerThanTheLimitIsNotToldToMakeRoom(t *testing.T) {
	inWorld(t, tenants(t, 100), func(w *world) {
		want := "quotaproxy: quota exceeded for t/a: it uses 0B of its limit of 100B, and this write needs 101B more; " +
			"that is more than the whole limit, so write less, or ask an administrator to raise the limit"
		if got := w.refusal(sized("/t/a/1", 101)).Error(); got != want {
			w.Fatalf("refusal = %q", got)
		}
	})
}

// BenchmarkStall reports how long one large input keeps other writes waiting.
func BenchmarkStall(b *testing.B) {
	const keys, groups = 1_000_000, MaxOps / 2
	var renames, wide, repeats []Op
	for i := range groups {
		renames = append(renames, del(fmt.Sprintf("/t/%05d/old", i)), sized(fmt.Sprintf("/t/%05d/new", i), 20))
		repeats = append(repeats, sized("/one", 20-i*2/groups), sized("/t/00000/old", 20))
	}
	for i := range 127 {
		wide = append(wide, sized(fmt.Sprintf("/t/%05d/new", i), 20))
	}
	wide = append(wide, delRange("/other/", "/t/~"))
	deep := renames[:MaxOps-200]
	for range 127 {
		deep = []Op{nested(deep, nil)}
	}
	index := accounting.NewIndex()
	deletes := make([]accounting.Change, keys)
	for i := range deletes {
		deletes[i] = accounting.Change{Key: fmt.Appendf(nil, "/other/%07d", i), Entry: accounting.Entry{ModRevision: 2}, Deleted: true}
		index.Set(deletes[i].Key, accounting.Entry{Size: 100})
	}
	for i := range groups {
		index.Set(fmt.Appendf(nil, "/t/%05d/old", i), accounting.Entry{Size: 20})
	}
	twice := func(ops []Op) func(*Enforcer) {
		return func(e *Enforcer) {
			first, _ := e.Admit(b.Context(), &Op{Kind: Txn, Then: ops}, nil)
			second, _ := e.Admit(b.Context(), &Op{Kind: Txn, Then: ops}, nil)
			first.NotWritten()
			second.NotWritten()
		}
	}
	once := func(ops []Op) func(*Enforcer) {
		return func(e *Enforcer) {
			v, _ := e.Admit(b.Context(), &Op{Kind: Txn, Then: ops}, nil)
			v.NotWritten()
		}
	}
	for name, input := range map[string]func(*Enforcer){
		"renames": once(renames), "wide": once(wide), "deep": once(deep), "repeats": twice(repeats),
		"watch": func(e *Enforcer) { e.Apply(deletes) },
	} {
		b.Run(name, func(b *testing.B) {
			var longest time.Duration
			for b.Loop() {
				e := New(tenants(b, 19))
				e.Replace(index.Clone(), 1)
				e.Following()
				go e.Run(b.Context(), idleSource{})
				if err := e.CatchUp(b.Context()); err != nil {
					b.Fatal(err)
				}
				longest = max(longest, longestWait(e, input))
			}
			b.ReportMetric(longest.Seconds()*1000, "ms-stall")
		})
	}
}

func longestWait(e *Enforcer, input func(*Enforcer)) (longest time.Duration) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			start := time.Now()
			e.Health()
			longest = max(longest, time.Since(start))
			select {
			case <-done:
				return
			case <-time.After(100 * time.Microsecond):
			}
		}
	})
	input(e)
	close(done)
	wg.Wait()
	return longest
}
