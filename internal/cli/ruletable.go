package cli

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

var settingsHeadings = []string{"MODE", ">MAX BYTES", ">MIN BYTES", ">MAX KEYS", ">WRITE RATE", ">SEATS", ">MAX WATCHERS", ">RESERVE", ">WARN AT"}

func settingsCells(s api.Settings) []string {
	return []string{
		s.Mode, ifSet(s.MaxBytes, size), ifSet(s.MinBytes, size), ifSet(s.MaxKeys, number), ifSet(s.MaxWriteRate, api.Rate.String),
		ifSet(s.MaxConcurrency, config.Seats.String), ifSet(s.MaxWatchers, number), ifSet(s.Reserve, size),
		ifSet(s.WarnAt, func(fraction float64) string { return fmt.Sprintf("%.4g%%", fraction*100) }),
	}
}

func writeRules(w io.Writer, rules []api.Rule) {
	t := newTable(slices.Concat([]string{"RULE"}, settingsHeadings, []string{"SELECTS"})...)
	for _, rule := range rules {
		rule.Mode = cmp.Or(rule.Mode, "warn")
		t.addWhole(slices.Concat([]string{rule.Name}, settingsCells(rule.Settings), []string{selection(rule)})...)
		var globs []string
		for _, o := range rule.Overrides {
			remark := "(override)"
			if o.Labels != "" {
				o.Match = strings.TrimSpace(o.Match + " [" + o.Labels + "]")
			} else if strings.ContainsAny(o.Match, `*?[\`) {
				globs = append(globs, o.Match)
			} else if glob, hidden := firstMatch(globs, o.Match); hidden {
				remark = "(override, never used: " + glob + " matches first)"
			}
			t.add(slices.Concat([]string{"  " + o.Match}, settingsCells(o.Settings), []string{remark})...)
		}
	}
	t.write(w)
}

func firstMatch(globs []string, name string) (string, bool) {
	for _, glob := range globs {
		if ok, _ := path.Match(glob, name); ok { // the rule has compiled
			return glob, true
		}
	}
	return "", false
}

func selection(rule api.Rule) string {
	words := slices.Clone(rule.Prefixes)
	for _, r := range rule.Ranges {
		words = append(words, fmt.Sprintf("[%s, %s)", r.Start, r.End))
	}
	except := rule.Except
	if k := rule.Kubernetes; k != nil {
		words = append(words, cmp.Or(k.Layout, "kubernetes"), cmp.Or(strings.Join(k.Prefixes, " "), "/registry"), "per", k.Per)
		if k.Label != "" {
			words = append(words, k.Label)
		}
		if len(k.Resources) > 0 {
			words = append(append(words, "only"), k.Resources...)
		}
		if k.Scope != "" {
			words = append(words, "scope", k.Scope)
		}
		if len(k.Namespaces) > 0 {
			words = append(append(words, "in"), k.Namespaces...)
		}
		if len(k.ExceptNamespaces) > 0 {
			words = append(append(words, "not in"), k.ExceptNamespaces...)
		}
		except = slices.Concat(except, k.ExceptResources)
	}
	if len(except) > 0 {
		words = append(append(words, "except"), except...)
	}
	// The API escapes the percent sign of a spelled byte, and this shows it as it is written.
	return strings.ReplaceAll(strings.Join(words, " "), "{%25", "{%")
}
