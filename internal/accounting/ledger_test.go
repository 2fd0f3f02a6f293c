package accounting

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// model is the naive ledger: a map, summed from scratch at every question.
type model map[string]Entry

func (m model) groups() (groups map[string]Usage, ungrouped Usage) {
	groups = map[string]Usage{"fixed": {}}
	for key, e := range m {
		var names []string
		if strings.HasPrefix(key, "/t/1") {
			names = append(names, "fixed")
		}
		if part := strings.Split(key, "/"); part[1] == "t" {
			names = append(names, "tenants/"+part[2])
		}
		for _, name := range names {
			groups[name] = groups[name].Add(Usage{e.Size, 1})
		}
		if names == nil {
			ungrouped = ungrouped.Add(Usage{e.Size, 1})
		}
	}
	return groups, ungrouped
}

func (m model) check(t *testing.T, l *Ledger) {
	t.Helper()
	m.checkIndex(t, l.Index())
	groups, ungrouped := m.groups()
	got := maps.Collect(l.Groups())
	maps.DeleteFunc(got, func(name string, u Usage) bool {
		h, _ := l.Holding(name)
		return u == Usage{} && h.HistoryBytes > 0 && name != "fixed"
	})
	if !maps.Equal(got, groups) {
		t.Fatalf("groups = %v, want %v", got, groups)
	}
	if all, got := l.Totals(); got != ungrouped || all.Keys != int64(len(m)) {
		t.Fatalf("totals = %v, %v; want %d keys, %v", all, got, len(m), ungrouped)
	}
}

func (m model) checkIndex(t *testing.T, x *Index) {
	t.Helper()
	want := slices.Sorted(maps.Keys(m))
	var got []string
	for key, e := range x.Range(nil, nil) {
		got = append(got, string(key))
		if found, _ := x.Get(key); e != m[string(key)] || found != e {
			t.Fatalf("%.40q: ranged %v, got %v, want %v", key, e, found, m[string(key)])
		}
	}
	if !slices.Equal(got, want) || x.Len() != len(want) {
		t.Fatalf("index yields %d keys and counts %d, want %d in order", len(got), x.Len(), len(want))
	}
	got = nil
	for key := range x.Range([]byte("/t/2"), []byte("/t/5/3")) {
		got = append(got, string(key))
	}
	want = slices.DeleteFunc(want, func(key string) bool { return key < "/t/2" || key >= "/t/5/3" })
	if !slices.Equal(got, want) {
		t.Fatalf("bounded range yields %d keys, want %d", len(got), len(want))
	}
}

func compile(t testing.TB, rules ...keyspace.Rule) *keyspace.Rules {
	t.Helper()
	compiled, err := keyspace.Compile(rules)
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func TestLedgerEqualsNaiveModel(t *testing.T) {
	rules := compile(t,
		keyspace.Rule{Name: "fixed", Prefixes: []string{"/t/1"}},
		keyspace.Rule{Name: "tenants", Prefixes: []string{"/t/{tenant}/"}})
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			ledger, want := NewLedger(rules, NewIndex(), 1), model{}
			trailing := NewLedger(rules, NewIndex(), 1)
			revision := int64(1)
			// Phases of growth and of shrinking split blocks and merge them again.
			for _, deletes := range []int{5, 30, 100, 100, 100, 10, 50} {
				clone, cloned := ledger.Index().Clone(), maps.Clone(want)
				for range 2500 {
					key := fmt.Sprintf("/%c/%d/%d", "ttu"[random.IntN(3)], random.IntN(12), random.IntN(60))
					if strings.HasSuffix(key, "/7") {
						key += strings.Repeat("long", 5000)
					}
					revision++
					c := Change{Key: []byte(key), Entry: Entry{ModRevision: revision}, Deleted: random.IntN(100) < deletes}
					was := want[key]
					if c.Deleted {
						delete(want, key)
					} else {
						c.Size, c.Terminating = int64(len(key)+random.IntN(99)), random.IntN(9) == 0
						want[key] = c.Entry
					}
					if old := ledger.Apply(c); old != was {
						t.Fatalf("Apply replaced %v, want %v", old, was)
					}
					ledger.Reach(revision)
				}
				want.check(t, ledger)
				cloned.checkIndex(t, clone)
				trailing.Adopt(ledger.Index().Clone(), ledger.Revision())
				want.check(t, trailing)
				want.check(t, NewLedger(rules, ledger.Index().Clone(), revision))
				for _, c := range slices.Collect(Diff(clone, ledger.Index())) {
					if c.Deleted {
						clone.Delete(c.Key)
					} else if old, _ := clone.Set(c.Key, c.Entry); old == c.Entry {
						t.Fatalf("Diff yields the unchanged key %.40q", c.Key)
					}
				}
				want.checkIndex(t, clone)
				want.check(t, ledger)
			}
			if ledger.Revision() != revision {
				t.Fatalf("revision = %d, want %d", ledger.Revision(), revision)
			}
		})
	}
}

func TestResourcesSplitANamespace(t *testing.T) {
	rules := compile(t, keyspace.Rule{Name: "ns", Kubernetes: &keyspace.Kubernetes{Prefixes: []string{"/registry"}}})
	l := NewLedger(rules, NewIndex(), 1)
	for key, size := range map[string]int64{"pods/a/1": 30, "pods/a/2": 30, "secrets/a/1": 100, "x.io/widgets/a/1": 70, "pods/b/1": 999} {
		l.Apply(Change{Key: []byte("/registry/" + key), Entry: Entry{Size: size}})
	}
	l.Apply(Change{Key: []byte("/registry/secrets/a/1"), Deleted: true})
	want := []Resource{{"x.io/widgets", Usage{70, 1}}, {"pods", Usage{60, 2}}}
	if got := l.Resources("ns/a"); !slices.Equal(got, want) {
		t.Fatalf("resources = %v, want %v", got, want)
	}
}

func BenchmarkApply(b *testing.B) {
	rules := compile(b, keyspace.Rule{Name: "ns", Kubernetes: &keyspace.Kubernetes{Prefixes: []string{"/registry"}}})
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(n, "keys"), func(b *testing.B) {
			index, keys := NewIndex(), make([][]byte, n)
			for i := range keys {
				keys[i] = fmt.Appendf(nil, "/registry/configmaps/team-%05d/settings-%07d", i/100, i)
				index.Set(keys[i], Entry{Size: 100})
			}
			l, random := NewLedger(rules, index, 1), rand.New(rand.NewPCG(1, 0))
			b.ReportAllocs()
			for revision := int64(2); b.Loop(); revision++ {
				l.Apply(Change{Key: keys[random.IntN(n)], Entry: Entry{Size: 100 + random.Int64N(100), ModRevision: revision}})
			}
		})
	}
}
