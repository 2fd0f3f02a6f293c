package survey

import (
	"bytes"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func init() {
	// A fixed seed keeps CI repeatable; -rapid.seed on the command line still wins.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

func indexOf(sizes map[string]int64) *accounting.Index {
	index := accounting.NewIndex()
	for key, size := range sizes {
		index.Set([]byte(key), accounting.Entry{Size: size, ModRevision: 1})
	}
	return index
}

func keyspaces(pieces ...string) *rapid.Generator[map[string]int64] {
	key := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 6), func(parts []string) string { return strings.Join(parts, "") })
	return rapid.MapOfN(key, rapid.Int64Range(1, 50<<20), 0, 60)
}

func TestTreeEqualsNaiveSums(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := keyspaces("/", "/", "a", "b", "-", ":", ".", "a:", "a-", "\xff", "\xfd")
		live, history := keys.Draw(t, "live"), keys.Draw(t, "history")
		depth, width := rapid.IntRange(1, 4).Draw(t, "depth"), rapid.IntRange(1, 4).Draw(t, "width")
		var check func(n, unpruned *Node)
		check = func(n, unpruned *Node) {
			sum := func(sizes map[string]int64) (u accounting.Usage) {
				for key, size := range sizes {
					if key == string(n.Path) || (len(n.Path) == 0 || n.IsPrefix()) && strings.HasPrefix(key, string(n.Path)) {
						u = u.Add(accounting.Usage{Bytes: size, Keys: 1})
					}
				}
				return u
			}
			if n.Usage != sum(live) || n.History != sum(history).Bytes {
				t.Fatalf("%q has %v and %d, want %v and %d", n.Path, n.Usage, n.History, sum(live), sum(history).Bytes)
			}
			if len(n.Children) != min(width, len(unpruned.Children)) {
				t.Fatalf("%q keeps %d of %d children", n.Path, len(n.Children), len(unpruned.Children))
			}
			for i, child := range n.Children {
				if !bytes.Equal(child.Path, unpruned.Children[i].Path) || i > 0 && child.Weight() > n.Children[i-1].Weight() {
					t.Fatalf("%q does not keep its heaviest children in order", n.Path)
				}
				check(child, unpruned.Children[i])
			}
		}
		check(Tree(indexOf(live), indexOf(history), depth, width), Tree(indexOf(live), indexOf(history), depth, 1000))
	})
}

func TestFindClusters(t *testing.T) {
	for want, keys := range map[string][]string{
		"[]":                               {"/t/a/b", "/registry/images/alpine", "/app/registry/events/1", "/app/registry/events/2", "/app/core/secrets/a/b"},
		"[[/c1/registry]]":                 {"/c1/registry/minions/n", "/c1/registry/pods/a/b"},
		"[[/registry kcp]]":                {"/registry/core/configmaps/root/default/a"},
		"[[/shard kcp]]":                   {"/shard/core/configmaps/w/default/a", "/shard/core/namespaces/w/default"},
		"[[/registry]]":                    {"/registry/pods/a/b", "/registry/configmaps/namespaces/kube-system"},
		"[[/c-1] [/c]]":                    {"/c/namespaces/kube-system", "/c-1/namespaces/kube-system", "/c/pods/namespaces/kube-system"},
		"[[/kubernetes.io /openshift.io]]": {"/kubernetes.io/namespaces/kube-system", "/openshift.io/routes/a/b"},
		"[[]]":                             {"/namespaces/kube-system", "/{x}/namespaces/kube-system"},
	} {
		sizes := map[string]int64{}
		for _, key := range keys {
			sizes[key] = 100
		}
		var found [][]string
		for _, c := range findClusters(indexOf(sizes)) {
			if c.layout == keyspace.LayoutKCP {
				c.roots = append(c.roots, "kcp")
			}
			found = append(found, c.roots)
		}
		if got := fmt.Sprint(found); got != want {
			t.Errorf("%q: found %s, want %s", keys, got, want)
		}
		if _, err := keyspace.Compile(KubernetesRules(indexOf(sizes))); err != nil {
			t.Errorf("%q: %v", keys, err)
		}
	}
}

func TestSuggestionsAreValidAndLeaveHeadroom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		index := indexOf(keyspaces("/", "/t/", "/t/", "t/", "a/", "b/", "events/", "*/", "[/", `\/`, "%/", " /", "\xff/", "k", "/namespaces/kube-system",
			"/registry/pods/", "/registry/events/", "kube-system/", "/quotaproxy/", "a:", "b:", "a-", "b.", "v\xfd", "/registry/core/secrets/", "root/").Draw(t, "keys"))
		suggested, err := Suggest(index)
		if err != nil {
			t.Fatal(err)
		}
		text, err := yaml.Marshal(map[string][]config.Rule{"quotas": config.NewRules(suggested.Rules)})
		if err != nil {
			t.Fatal(err)
		}
		cfg, err := config.Parse(text)
		if err != nil {
			t.Fatalf("%v in\n%s", err, text)
		}
		compiled, err := keyspace.Compile(cfg.Rules())
		if err != nil {
			t.Fatal(err)
		}
		for group, usage := range accounting.NewLedger(compiled, index, 1).Groups() {
			if limits := (keyspace.Policy{Rules: compiled}).Limits(group); limits.Mode != keyspace.Warn || limits.MaxBytes < headroom*usage.Bytes {
				t.Fatalf("%s holds %d under %+v:\n%s", group, usage.Bytes, limits, text)
			}
		}
	})
}

func TestAGiantGetsAnOverride(t *testing.T) {
	suggested, err := Suggest(indexOf(map[string]int64{"/t/a/k": 100, "/t/b/k": 900 << 10, "/t/giant/k": 50 << 20}))
	if err != nil {
		t.Fatal(err)
	}
	each := suggested.Rules[slices.IndexFunc(suggested.Rules, func(r keyspace.Rule) bool { return r.Name == "t-each" })]
	if *each.MaxBytes != 2<<20 || len(each.Overrides) != 1 || each.Overrides[0].Match != "giant" || *each.Overrides[0].MaxBytes != 128<<20 {
		t.Errorf("got %v with %+v", each.MaxBytes, each.Overrides)
	}
}

func TestSuggestFindsTheLayout(t *testing.T) {
	for layout, want := range map[string]string{
		"/t/SHOP/ID":              "/t/ /t/{name}/",
		"/t/team-SHOP/ID":         "/t/ /t/{name}/",
		"/t/SHOP.example:2379/ID": "/t/ /t/{name}/",
		"orders:SHOP:ID":          "orders: orders:{name}:",
		"orders:eu-SHOP.x:ID/a":   "orders: orders:{name}:",
		"my-app:orders:SHOP:ID":   "my-app:orders: my-app:orders:{name}:",
		"metrics.SHOP.ID":         "metrics. metrics.{name}.",
		"metrics.eu-SHOP.ID":      "metrics. metrics.{name}.",
		"sess-SHOP-ID":            "sess- sess-{name}-",
		"sess-SHOP-ID.json":       "sess- sess-{name}-",
		"vec-SHOP/ID":             "vec- vec-{name}/",
		"vec-SHOP-eu/ID":          "vec- vec-{name}/",
		"sess-SHOPID-4b1e":        "sess-",
		"orders:SHOPID":           "orders:",
		"/SHOP\xfdA\x00ID/\xfd:I": "/{volume}{%FD}",
		"/vol-SHOP\xfdA\x00ID":    "/{volume}{%FD}",
		"/one\xfdA\x00ID":         "/{volume}{%FD}",
		"/jfs/SHOP\xfdA\x00ID/":   "/jfs/ /jfs/{name}{%FD}",
		"/a*b/SHOPID":             "/a{%2A}b/",
		"SHOPID":                  "",
	} {
		sizes := map[string]int64{}
		for i := range 300 {
			sizes[strings.NewReplacer("SHOP", fmt.Sprint("shop", i%30, "x"), "ID", fmt.Sprint(i)).Replace(layout)] = 100
		}
		suggested, err := Suggest(indexOf(sizes))
		if err != nil {
			t.Fatal(err)
		}
		var prefixes []string
		for _, rule := range suggested.Rules {
			prefixes = append(prefixes, rule.Prefixes...)
		}
		if got := strings.Join(prefixes, " "); got != want || (suggested.Ungrouped.Keys > 0) != (want == "") {
			t.Errorf("%s: got %q with %d keys in no group, want %q", layout, got, suggested.Ungrouped.Keys, want)
		}
	}
}

func TestAClusterHidesNoNeighbourOfItsFamily(t *testing.T) {
	suggested, err := Suggest(indexOf(map[string]int64{"/team-a/namespaces/kube-system": 100, "/team-b/k": 10, "/team-c/k": 10}))
	if err != nil || len(suggested.Rules) != 3 || suggested.Ungrouped.Bytes != 100 {
		t.Errorf("got %+v, %v", suggested, err)
	}
}

func BenchmarkTree(b *testing.B) {
	for name, layout := range map[string]string{"slashes": "/t/team-%[1]d/%[2]d", "colons": "orders:shop%[1]d:%[2]d", "ids": "%[2]x-%[1]d-4b1e-a716"} {
		index := accounting.NewIndex()
		for i := range 100_000 {
			index.Set(fmt.Appendf(nil, layout, i%1000, i), accounting.Entry{Size: 100, ModRevision: 1})
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Tree(index, nil, 3, 10)
			}
		})
	}
}
