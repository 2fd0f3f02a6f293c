package keyspace

import (
	"slices"
	"testing"
)

func TestASpanBelongsToTheGroupsThatContainIt(t *testing.T) {
	rules, err := Compile([]Rule{
		{Name: "t", Prefixes: []string{"/t/{tenant}/"}},
		{Name: "all", Prefixes: []string{"/t/"}},
		{Name: "open", Prefixes: []string{"/o/{name}"}},
		{Name: "two", Prefixes: []string{"/a/", "/c/"}},
		{Name: "range", Ranges: []Range{{"m", "p"}}},
		{Name: "ns", Kubernetes: &Kubernetes{}},
		{Name: "kind", Kubernetes: &Kubernetes{Per: PerResource}},
		{Name: "cluster", Kubernetes: &Kubernetes{Per: PerCluster, Scope: ScopeCluster}},
	})
	if err != nil {
		t.Fatal(err)
	}
	for span, want := range map[[2]string][]string{
		{"/t/a/1", ""}:          {"t/a", "all"},
		{"/t/a/", "/t/a0"}:      {"t/a", "all"},
		{"/t/a/5\x00", "/t/a0"}: {"t/a", "all"},
		{"/t/a/1", "/t/a/9"}:    {"t/a", "all"},
		{"/t/a", "/t/b"}:        {"all"},
		{"/t/a/", "/t/b/"}:      {"all"},
		{"/t/a/", "\x00"}:       nil,
		{"\x00", "\x00"}:        nil,
		{"/o/ab", "/o/ac"}:      nil,
		{"/o/ab/", "/o/ab0"}:    {"open/ab"},
		{"/a/1", "/c/1"}:        nil,
		{"n", "p"}:              {"range"},
		{"n", "q"}:              nil,
		{"/registry/pods/a/", "/registry/pods/a0"}:     {"ns/a", "kind/pods"},
		{"/registry/pods/", "/registry/pods0"}:         {"kind/pods"},
		{"/registry/a.com/", "/registry/a.com0"}:       nil,
		{"/registry/minions/node", ""}:                 {"kind/minions", "cluster"},
		{"/registry/events/a/", "/registry/events/a0"}: {"ns/a/events", "kind/events"},
	} {
		var got []string
		for _, m := range rules.MatchSpan([]byte(span[0]), []byte(span[1]), new(Matches)) {
			got = append(got, string(m.Group))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q is in %q, want %q", span, got, want)
		}
	}
}
