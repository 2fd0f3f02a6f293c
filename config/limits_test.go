package config_test

import (
	"fmt"
	"strings"
	"testing"
)

func numbered(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

func TestCostlyFilesAreRefused(t *testing.T) {
	nest := func(n int, opening, closing string) string {
		return strings.Repeat(opening, n) + strings.Repeat(closing, n)
	}
	const rule = "quotas:\n- name: a\n  "
	for name, c := range map[string]struct{ text, want string }{
		"million.toml": {"a = " + nest(1_000_001, "[", "]"), "more than 1000000 line ends"},
		"deep.toml":    {"a = " + nest(900_000, "[", "]"), ":1: not valid TOML: arrays and inline tables are nested more than the maximum of 10000"},
		"tables.toml":  {numbered(100_000, "[t%d]\n"), `:1: unknown key "t0"`},
		"dotted.toml":  {strings.Repeat("a.", 2<<20) + "a = 1", "more than 1000000 line ends"},
		"deep.yaml":    {"a: " + nest(900_000, "[", "]"), "exceeded max depth of 10000"},
		"deep.json":    {nest(900_000, "[", "]"), "exceeded max depth of 10000"},
		"wide.yaml":    {"[" + strings.Repeat("a,", 2<<20) + "]", "more than 1000000 line ends"},
		"alias.yaml": {rule + "prefixes: [&p " + strings.Repeat("x", 1<<20) + strings.Repeat(", *p", 20_000) + "]",
			`:3: rule "a": prefixes[15]: aliases expand to more than 1000000 values or 16MiB of text`},
		"ranges.yaml": {rule + "ranges:\n" + numbered(20_000, "  - {start: a%05[1]d, end: b%05[1]d}\n"), `:3: rule "a": ranges: too many ranges overlap`},
		"rules.yaml":  {"quotas:\n" + numbered(20_000, "- {name: r%[1]d, ranges: {start: a%05[1]d, end: b%05[1]d}}\n"), "too many ranges overlap"},
		"stars.yaml":  {rule + "prefixes: '" + strings.Repeat("*/", 1<<20) + "'", "more than 1000000 segments"},
		"except.yaml": {rule + "prefixes: [" + numbered(4000, "a%d,") + "]\n  except: [" + numbered(4000, "b%d,") + "]", "more than 10000000 pairs"},
	} {
		if _, err := load(t, name, c.text, nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %.300v, want %s", name, err, c.want)
		}
	}
}

func TestLargeFilesLoad(t *testing.T) {
	for name, text := range map[string]string{
		"ranges apart":           "quotas:\n" + numbered(20_000, "- {name: r%[1]d, ranges: {start: a%05[1]d, end: a%05[1]dz}, max_bytes: 1MiB}\n"),
		"ranges over each other": "quotas:\n" + numbered(1000, "- {name: r%[1]d, ranges: {start: a%05[1]d, end: b%05[1]d}}\n"),
	} {
		if got, err := load(t, "q.yaml", text, nil); err != nil || len(got.Quotas) != strings.Count(text, "name") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
