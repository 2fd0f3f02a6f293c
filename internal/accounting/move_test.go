package accounting

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func teamRules(t testing.TB) *keyspace.Rules {
	t.Helper()
	rules, err := keyspace.Compile([]keyspace.Rule{
		{Name: "teams", Except: []string{"/r/pods/n1/"}, Kubernetes: &keyspace.Kubernetes{
			Prefixes: []string{"/r", "/r/pods"}, Per: keyspace.PerLabel, Label: "team"}},
		{Name: "owners", Kubernetes: &keyspace.Kubernetes{
			Prefixes: []string{"/r"}, Per: keyspace.PerLabel, Label: "owner", SharedEvents: true, ExceptNamespaces: []string{"n2"}}},
		{Name: "pods", Kubernetes: &keyspace.Kubernetes{Prefixes: []string{"/r"}, Resources: []string{"pods"}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestMoveAgreesWithCountingAfresh(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	namespaces := []string{"n1", "n10", "n1-a", "n2", "events", "secrets", "kube-system"}
	rules := teamRules(t)
	l := NewLedger(rules, NewIndex(), 1)
	write := func(n int) {
		for range n {
			key := "/r/" + pick("pods", "pods/secrets", "pods-2", "events", "x.io/as", "x.io", "services/specs") +
				pick("", "/"+pick(namespaces...), "/"+pick(namespaces...)+"/"+pick("a", "b", "c/d"))
			entry := Entry{Size: 50 + random.Int64N(5000), ModRevision: l.Revision() + 1}
			l.Apply(Change{Key: []byte(key), Entry: entry, Deleted: random.IntN(3) == 0})
			l.Reach(entry.ModRevision)
		}
	}
	live := func(l *Ledger) map[string]string {
		groups := map[string]string{}
		for name, h := range l.Holdings() {
			if h.Usage != (Usage{}) || h.Weight.Live != 0 {
				groups[name] = fmt.Sprint(h.Usage, h.Weight.Live, l.Resources(name))
			}
		}
		groups[""] = fmt.Sprint(l.Totals())
		return groups
	}
	for round := range 300 {
		write(10)
		labels := keyspace.Labels{}
		maps.Copy(labels, rules.Labels())
		for range 1 + random.IntN(3) {
			labels[pick(namespaces...)] = map[string]string{pick("team", "owner"): pick("x", "y", "events", "")}
		}
		next := rules.WithLabels(labels)
		move := NewMove(rules, next, l.Index().Clone(), func() {})
		write(3)
		move.Adopt(l.Index().Clone())
		write(3)
		before := l.Contents()
		l.Move(move)
		rules = next
		if got, want := live(l), live(NewLedger(rules, l.Index().Clone(), 0)); !maps.Equal(got, want) {
			t.Fatalf("round %d:\n got %v\nwant %v", round, got, want)
		}
		if after := l.Contents(); after != before {
			t.Fatalf("round %d: the totals went from %+v to %+v", round, before, after)
		}
	}
}

// manyNamespaces has 5,000 namespaces in 100 teams, each with keys of 20 types.
func manyNamespaces(t testing.TB, keysOfEachType int) (l *Ledger, from, to *keyspace.Rules) {
	labels, keys := keyspace.Labels{}, []string{}
	for n := range 5000 {
		labels[fmt.Sprint("ns-", n)] = map[string]string{"team": fmt.Sprint("t", n%100)}
		for i := range 20 * keysOfEachType {
			keys = append(keys, fmt.Sprintf("/r/type%d/ns-%d/o%d", i%20, n, i))
		}
	}
	slices.Sort(keys)
	index := NewIndex()
	for _, key := range keys {
		index.Set([]byte(key), Entry{Size: 100})
	}
	moved := maps.Clone(labels)
	moved["ns-7"] = map[string]string{"team": "new"}
	from = teamRules(t).WithLabels(labels)
	return NewLedger(from, index, 1), from, from.WithLabels(moved)
}

func TestMoveVisitsOnlyTheMovedNamespace(t *testing.T) {
	l, from, to := manyNamespaces(t, 1)
	visited := 0
	l.Move(NewMove(from, to, l.Index().Clone(), func() { visited++ }))
	left, _ := l.Group("teams/t7")
	if moved, _ := l.Group("teams/new"); visited != 20 || moved.Keys != 20 || left.Keys != 49*20 {
		t.Errorf("visited %d keys, moved %d and left %d", visited, moved.Keys, left.Keys)
	}
}

// BenchmarkRelabel has a million keys. On one AMD EPYC core, moving one of 5,000
// namespaces takes 1.2 ms, where counting every key again takes 520 ms.
func BenchmarkRelabel(b *testing.B) {
	l, from, to := manyNamespaces(b, 10)
	b.Run("move one namespace", func(b *testing.B) {
		for b.Loop() {
			l.Move(NewMove(from, to, l.Index().Clone(), func() {}))
			from, to = to, from
		}
	})
	b.Run("count every key", func(b *testing.B) {
		for b.Loop() {
			NewLedger(to, l.Index().Clone(), 1)
		}
	})
}
