package keyspace_test

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

var wildcards = regexp.MustCompile(`\*|\{x\}`)

// naivePattern matches with a regular expression, and returns what was
// captured and what follows the match.
func naivePattern(pattern, key string) (captured, rest string, ok bool) {
	var expression string
	literals := wildcards.Split(pattern, -1)
	for i, wildcard := range wildcards.FindAllString(pattern, -1) {
		class := fmt.Sprintf(`[^/\x%x]+`, (literals[i+1] + "/")[0])
		if wildcard != "*" {
			class = "(" + class + ")"
		}
		expression += regexp.QuoteMeta(literals[i]) + class
	}
	expression += regexp.QuoteMeta(literals[len(literals)-1])
	parts := regexp.MustCompile("^" + expression).FindStringSubmatch(key)
	if parts == nil {
		return "", "", false
	}
	return strings.ReplaceAll(strings.Join(append([]string{""}, parts[1:]...), "/"), "%", "%25"), key[len(parts[0]):], true
}

func naiveUnit(k *kube, rest string) (string, bool) {
	segments, n := strings.Split(rest, "/"), 1
	if len(segments) > 1 && (strings.Contains(segments[0], ".") || segments[0] == "services") {
		n = 2
	}
	resource, after := strings.Join(segments[:n], "/"), segments[n:]
	switch {
	case slices.Contains(k.ExceptResources, resource), k.Resources != nil && !slices.Contains(k.Resources, resource):
		return "", false
	case k.Per == keyspace.PerCluster:
		return "", true
	case k.Per == keyspace.PerResource:
		return "/" + resource, resource != "" && len(after) > 0
	case resource == "" || len(after) != 2 || after[0] == "":
		return "", false
	case resource == "events" && !k.SharedEvents:
		return "/" + after[0] + "/events", true
	}
	return "/" + after[0], true
}

func naiveGroups(r rule, key string) (names []string) {
	for _, except := range r.Except {
		if _, _, ok := naivePattern(except, key); ok {
			return nil
		}
	}
	for _, keys := range r.Ranges {
		if keys.Start <= key && (key < keys.End || keys.End == "\x00") {
			names = append(names, r.Name)
		}
	}
	for _, prefix := range r.Prefixes {
		if captured, _, ok := naivePattern(prefix, key); ok {
			names = append(names, r.Name+captured)
		}
	}
	if r.Kubernetes != nil {
		for _, prefix := range r.Kubernetes.Prefixes {
			captured, rest, under := naivePattern(prefix+"/", key)
			if unit, ok := naiveUnit(r.Kubernetes, rest); under && ok {
				names = append(names, r.Name+captured+strings.ReplaceAll(unit, "%", "%25"))
			}
		}
	}
	return names
}

// Few and similar words, so that patterns collide with keys and with each other.
var words = []string{"a", "ab", "b", "events", "services", "x.io", "%", "a:b", "a:a:", ":a", "a-b:a"}

func path(least, most int, words ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(words), least, most), func(s []string) string { return "/" + strings.Join(s, "/") })
}

func drawRule(t *rapid.T, name string) rule {
	r := rule{Name: name}
	patterns := path(1, 3, "a", "ab", "b", "*", "", "*:", "a*", "*-*:a")
	if rapid.Bool().Draw(t, "captures") {
		patterns = rapid.Custom(func(t *rapid.T) string {
			return rapid.SampledFrom([]string{"", "/a", "/*", "/ab/*"}).Draw(t, "before") +
				rapid.SampledFrom([]string{"/", "/", "/a", "/*:"}).Draw(t, "lead") + "{x}" +
				rapid.SampledFrom([]string{"", "/", "/a", "/*", ":", ":a", "b", ".*"}).Draw(t, "after")
		})
	} else {
		for range rapid.IntRange(0, 2).Draw(t, "ranges") {
			end := rapid.OneOf(path(1, 2, words...), rapid.Just("\x00"))
			r.Ranges = append(r.Ranges, keyspace.Range{Start: path(0, 2, words...).Draw(t, "start"), End: end.Draw(t, "end")})
		}
	}
	r.Except = rapid.SliceOfN(path(2, 3, "a", "b", "*"), 0, 2).Draw(t, "except")
	r.Prefixes = rapid.SliceOfN(patterns, 0, 3).Draw(t, "prefixes")
	if rapid.IntRange(0, 2).Draw(t, "kubernetes") == 0 {
		resources := rapid.SampledFrom([][]string{nil, nil, {"a", "events"}, {"x.io/a", "services/b"}})
		r.Prefixes, r.Ranges, r.Kubernetes = nil, nil, &kube{
			Prefixes:        rapid.SampledFrom([][]string{{"/a"}, {"/a", "/a/b", "/*"}, {"/{x}"}, {"/{x}", "/a/{x}"}}).Draw(t, "roots"),
			Per:             keyspace.Per(rapid.IntRange(0, 2).Draw(t, "per")),
			SharedEvents:    rapid.Bool().Draw(t, "shared"),
			Resources:       resources.Draw(t, "resources"),
			ExceptResources: resources.Draw(t, "except resources"),
		}
	}
	return r
}

func seed(t *testing.T) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		if err := seed.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
}

// A wrong yes would also refuse a valid rule, as one that its except leaves empty.
func TestAnEnclosingPatternMatchesEveryKeyOfTheOther(t *testing.T) {
	seed(t)
	patterns := rapid.StringMatching(`\*?([a:/]\*?){0,3}`)
	enclosed := 0
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			outer, inner := patterns.Draw(t, "outer"), patterns.Draw(t, "inner")
			rules, err := keyspace.Compile([]rule{{Name: "outer", Prefixes: []string{outer}}, {Name: "inner", Prefixes: []string{inner}}})
			if err != nil {
				t.Fatal(err)
			}
			if !rules.Encloses(0, 1) {
				continue
			}
			enclosed++
			for _, filling := range []string{"b", "a", ":", "b:b", "bab"} {
				if key := strings.ReplaceAll(inner, "*", filling); slices.Equal(groups(rules, key, new(keyspace.Matches)), []string{"inner"}) {
					t.Fatalf("%q is said to enclose %q, but does not match %q", outer, inner, key)
				}
			}
		}
	})
	if enclosed < 100 {
		t.Errorf("only %d pairs enclosed each other", enclosed)
	}
}

func TestMatchAgreesWithNaiveMatcher(t *testing.T) {
	seed(t)
	var buf keyspace.Matches
	rapid.Check(t, func(t *rapid.T) {
		var list []rule
		for i := range 8 {
			r := drawRule(t, fmt.Sprint("r", i))
			if _, err := keyspace.Compile([]rule{r}); err == nil {
				list = append(list, r)
			}
		}
		rules, err := keyspace.Compile(list)
		if err != nil {
			t.Fatal(err)
		}
		for _, key := range rapid.SliceOfN(path(0, 6, append([]string{""}, words...)...), 40, 40).Draw(t, "keys") {
			var want []string
			for _, r := range list {
				want = append(want, naiveGroups(r, key)...)
			}
			got := groups(rules, key, &buf)
			slices.Sort(got)
			slices.Sort(want)
			if want = slices.Compact(want); !slices.Equal(got, want) {
				t.Fatalf("%q is in %q, want %q", key, got, want)
			}
			for _, name := range got {
				if !rules.Makes(name) {
					t.Fatalf("%q is in %q, which no rule makes", key, name)
				}
			}
		}
	})
}
