package keyspace_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

type (
	rule = keyspace.Rule
	kube = keyspace.Kubernetes
)

func compile(t testing.TB, rules ...rule) *keyspace.Rules {
	t.Helper()
	compiled, err := keyspace.Compile(rules)
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func groups(rules *keyspace.Rules, key string, buf *keyspace.Matches) []string {
	var names []string
	for _, m := range rules.Match([]byte(key), buf) {
		names = append(names, string(m.Group))
	}
	return names
}

func expectGroups(t *testing.T, rules *keyspace.Rules, want map[string]string) {
	t.Helper()
	var buf keyspace.Matches
	for key, names := range want {
		if got := strings.Join(groups(rules, key, &buf), " "); got != names {
			t.Errorf("%q is in %q, want %q", key, got, names)
		}
	}
}

func TestPrefixesAndRanges(t *testing.T) {
	rules := compile(t,
		rule{Name: "billing", Prefixes: []string{"/billing/", "/billing/eu/", "/n"},
			Ranges: []keyspace.Range{{Start: "/m", End: "/p"}}, Except: []string{"/billing/leader/", "/o/*/tmp"}},
		rule{Name: "tenants", Prefixes: []string{"/t/{tenant}/", "/locks/*/{tenant}"}},
		rule{Name: "all", Prefixes: []string{"/t/"}},
		rule{Name: "pairs", Prefixes: []string{"/x/{a}/{b}/", "/y/{b}/{a}/"}},
		rule{Name: "tail", Ranges: []keyspace.Range{{Start: "z", End: "\x00"}}},
	)
	expectGroups(t, rules, map[string]string{
		"/billing/eu/1": "billing", "/billing/leader/1": "", "/billing": "",
		"/m": "billing", "/n1": "billing", "/p": "", "/o/1/tmp2": "",
		"/t/acme/k": "tenants/acme all", "/t/acme": "all", "/t//k": "all",
		"/locks/db/acme": "tenants/acme", "/locks/db/acme/1": "tenants/acme",
		"/t/é%\xff\n\u202e/k": "tenants/é%25%FF%0A%E2%80%AE all",
		"/x/1/2/k":            "pairs/1/2", "/y/2/1/k": "pairs/1/2",
		"\xff\xff": "tail", "": "",
	})
	if got, want := rules.Fixed(), []string{"billing", "all", "tail"}; !slices.Equal(got, want) {
		t.Errorf("Fixed() = %v, want %v", got, want)
	}
}

func TestCapturesEndAtAnyCharacter(t *testing.T) {
	expectGroups(t, compile(t,
		rule{Name: "shops", Prefixes: []string{"orders:{shop}:", "vec-{shop}/", "log.*.{shop}", "é{shop}→"}, Except: []string{"orders:*:tmp"}},
		rule{Name: "pairs", Prefixes: []string{"{app}-{env}.db"}},
		rule{Name: "hosted", Kubernetes: &kube{Prefixes: []string{"/cluster-{id}"}}},
	), map[string]string{
		"orders:shop3:17": "shops/shop3", "orders:a-b.c:1:2": "shops/a-b.c", "orders:shop3:tmp1": "",
		"orders:shop3": "", "orders::17": "", "orders:a/b:17": "",
		"vec-a-b/1": "shops/a-b", "log.eu.a.b/1": "shops/a.b", "éa←b→": "shops/a←b",
		"web-eu-1.db": "pairs/web/eu-1", "web-eu.1.db": "",
		"/cluster-7/pods/a/p": "hosted/7/a",
	})
}

func TestKubernetesOptions(t *testing.T) {
	expectGroups(t, compile(t,
		rule{Name: "ns", Kubernetes: &kube{Prefixes: []string{"/kubernetes.io", "/openshift.io/"}, ExceptResources: []string{"leases"}}},
		rule{Name: "kinds", Kubernetes: &kube{Prefixes: []string{"openshift.io"}, Per: keyspace.PerResource}},
	), map[string]string{
		"/kubernetes.io/pods/a/p":            "ns/a",
		"/kubernetes.io/events/a/e":          "ns/a/events",
		"/kubernetes.io/pods/events/p":       "ns/events",
		"/kubernetes.io/leases/a/l":          "",
		"/kubernetes.iox/pods/a/p":           "",
		"/openshift.io/routes/a/r":           "ns/a kinds/routes",
		"/openshift.io/oauth/accesstokens/t": "kinds/oauth/accesstokens",
		"/openshift.io/x.io/events/a/e":      "ns/a kinds/x.io/events",
		"/openshift.io/health":               "",
	})
	expectGroups(t, compile(t,
		rule{Name: "clusters", Kubernetes: &kube{Prefixes: []string{"/{cluster}"}, Per: keyspace.PerCluster}},
		rule{Name: "hosted", Kubernetes: &kube{Prefixes: []string{"/{cluster}"}, SharedEvents: true, Resources: []string{"events", "services/specs"}}},
	), map[string]string{
		"/c1/events/a/e":         "clusters/c1 hosted/c1/a",
		"/c1/services/specs/a/s": "clusters/c1 hosted/c1/a",
		"/c1/pods/a/p":           "clusters/c1",
		"/c2/minions/n":          "clusters/c2",
		"/quotaproxy/rules/a":    "",
		"compact_rev_key":        "",
	})
}

// The file holds keys that a real kube-apiserver wrote, with their true namespaces.
func TestRealKubernetesKeys(t *testing.T) {
	data, err := os.ReadFile("testdata/kubernetes-keys.tsv")
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{}
	for _, line := range strings.Split(strings.TrimSpace(string(data)), "\n")[1:] {
		fields := strings.Split(line, "\t")
		switch key, namespace := fields[0], fields[1]; {
		case namespace == "-":
			want[key] = ""
		case strings.HasPrefix(key, "/registry/events/"):
			want[key] = "ns/" + namespace + "/events"
		default:
			want[key] = "ns/" + namespace
		}
	}
	if len(want) < 300 {
		t.Fatalf("read only %d keys", len(want))
	}
	expectGroups(t, compile(t, rule{Name: "ns", Kubernetes: &kube{}}), want)
}

func TestObject(t *testing.T) {
	rules := compile(t, rule{Name: "all", Prefixes: []string{""}}, rule{Name: "c", Kubernetes: &kube{Per: keyspace.PerCluster}})
	got := rules.Match([]byte("/registry/example.com/widgets/a/w"), new(keyspace.Matches))
	if len(got) != 2 || got[0].Object.Resource != nil ||
		string(got[1].Object.Resource) != "example.com/widgets" || string(got[1].Object.Namespace) != "a" {
		t.Errorf("got %+v", got)
	}
}

func TestCompileRefuses(t *testing.T) {
	tenants := []string{"/t/{x}/"}
	for want, r := range map[string]rule{
		"name: a name is made of":             {Name: "a/b", Prefixes: tenants},
		"nothing stands between {x} and {y}":  {Name: "a", Prefixes: []string{"/t/{x}{y}/"}},
		"nothing stands between * and *":      {Name: "a", Prefixes: tenants, Except: []string{"/t/**"}},
		"braces must enclose a name":          {Name: "a", Prefixes: []string{"/t/{x/"}},
		"except leaves out \"o:*:\"":          {Name: "a", Prefixes: []string{"o:eu-{x}:"}, Except: []string{"o:*:"}},
		"captures {x} twice":                  {Name: "a", Prefixes: []string{"/{x}/{x}/"}},
		"prefixes[1]: \"/u/\" and":            {Name: "a", Prefixes: []string{"/t/{x}/", "/u/"}},
		"a range captures nothing":            {Name: "a", Prefixes: tenants, Ranges: []keyspace.Range{{Start: "a", End: "b"}}},
		"empty range":                         {Name: "a", Ranges: []keyspace.Range{{Start: "a", End: "a"}}},
		"ranges[0]: can match nothing":        {Name: "a", Ranges: []keyspace.Range{{Start: "ab", End: "b"}}, Except: []string{"a"}},
		"except leaves out \"/*/\"":           {Name: "a", Prefixes: tenants, Except: []string{"/*/"}},
		"cannot be combined":                  {Name: "a", Prefixes: tenants, Kubernetes: &kube{}},
		"like pods or example.com/widgets":    {Name: "a", Kubernetes: &kube{Resources: []string{"widgets.example.com"}}},
		"all of its resources are left out":   {Name: "a", Kubernetes: &kube{Resources: []string{"pods"}, ExceptResources: []string{"pods"}}},
		"compared with what follows \"a/\"":   {Name: "a", Prefixes: tenants, Overrides: []keyspace.Override{{Match: "a/acme"}}},
		"overrides[0].match: \"x[\" is not a": {Name: "a", Prefixes: tenants, Overrides: []keyspace.Override{{Match: "x["}}},
	} {
		if _, err := keyspace.Compile([]rule{r}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestSameGroups(t *testing.T) {
	base := compile(t, rule{Name: "a", Kubernetes: &kube{}})
	if !base.SameGroups(compile(t, rule{Name: "a", Kubernetes: &kube{EventsShare: 0.5}, Settings: keyspace.Settings{MaxKeys: new(int64(1))}})) {
		t.Error("limits changed the groups")
	}
	for _, other := range []rule{
		{Name: "b", Kubernetes: &kube{}},
		{Name: "a", Kubernetes: &kube{SharedEvents: true}},
		{Name: "a", Kubernetes: &kube{}, Except: []string{"/registry/pods/"}},
		{Name: "a", Prefixes: []string{"/registry/"}},
	} {
		if base.SameGroups(compile(t, other)) {
			t.Errorf("%+v makes the same groups", other)
		}
	}
}

func TestFormatSize(t *testing.T) {
	for n, want := range map[int64]string{0: "0B", 1023: "1023B", 1536: "1.5KiB", 1<<20 - 1: "1MiB", 200 << 20: "200MiB", -2048: "-2KiB", 1<<63 - 1: "8EiB"} {
		if got := keyspace.FormatSize(n); got != want {
			t.Errorf("FormatSize(%d) = %s, want %s", n, got, want)
		}
	}
}

// manyRules is a Kubernetes rule among n-1 rules of the other shapes.
func manyRules(t testing.TB, n int) *keyspace.Rules {
	rules := []rule{{Name: "namespaces", Kubernetes: &kube{}}}
	for i := 1; i < n; i++ {
		r, root := rule{Name: fmt.Sprint("r", i)}, fmt.Sprint("/app", i)
		if i%2 == 1 {
			r.Prefixes, r.Except = []string{root + "/{tenant}/", root + ":{tenant}:"}, []string{root + "/*/tmp/"}
		} else {
			r.Ranges = []keyspace.Range{{Start: root + "/a", End: root + "/n"}}
		}
		rules = append(rules, r)
	}
	return compile(t, rules...)
}

var shapes = []struct{ name, key string }{
	{"kubernetes", "/registry/configmaps/team-a/kube-root-ca.crt"},
	{"pattern", "/app1/acme/orders/2031-10-01T10:00:00Z"},
	{"colons", "/app1:acme:orders:2031-10-01T10:00:00Z"},
	{"range", "/app2/customers/acme/orders/2031-10-01T10:00:00Z"},
}

func TestMatchDoesNotAllocate(t *testing.T) {
	rules := manyRules(t, 100)
	var buf keyspace.Matches
	for _, shape := range shapes {
		key, found := []byte(shape.key), 0
		if n := testing.AllocsPerRun(10, func() { found = len(rules.Match(key, &buf)) }); n != 0 || found != 1 {
			t.Errorf("%s: %v allocations, %d groups", shape.name, n, found)
		}
	}
}

func BenchmarkMatch(b *testing.B) {
	for _, shape := range shapes {
		for _, n := range []int{3, 1000} {
			b.Run(fmt.Sprintf("%s/rules=%d", shape.name, n), func(b *testing.B) {
				rules, key := manyRules(b, n), []byte(shape.key)
				var buf keyspace.Matches
				b.ReportAllocs()
				for b.Loop() {
					rules.Match(key, &buf)
				}
			})
		}
	}
}
