package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/rules"
)

type storedEntries struct {
	Entries []storedEntry   `json:"entries"`
	Invalid []rules.Invalid `json:"invalid"`
}

// storedEntry is any kind of entry, in the shape of a rule of /api/v1/rules.
type storedEntry struct {
	Kind rules.Kind `json:"kind"`
	api.Rule
	Expires time.Time `json:"expires,omitzero"`
}

func showEntries(format *output, entries []rules.Entry, invalid []rules.Invalid) error {
	stored := storedEntries{Entries: []storedEntry{}, Invalid: append([]rules.Invalid{}, invalid...)}
	for _, e := range entries {
		rule := api.NewRule(e.Rule)
		if e.Kind == rules.KindRule {
			rule.Mode = cmp.Or(rule.Mode, "warn")
		}
		stored.Entries = append(stored.Entries, storedEntry{e.Kind, rule, e.Expires})
	}
	return show(format, stored, writeEntries)
}

func writeEntries(w io.Writer, stored storedEntries) {
	t := newTable(slices.Concat([]string{"NAME", "KIND"}, settingsHeadings, []string{"EXPIRES", "SELECTS"})...)
	for _, e := range stored.Entries {
		var expires string
		if !e.Expires.IsZero() {
			expires = e.Expires.Format(time.RFC3339)
		}
		name := keyspace.Shorten(cmp.Or(e.Name, "(every group)"))
		t.addWhole(slices.Concat([]string{name, string(e.Kind)}, settingsCells(e.Settings), []string{expires, selection(e.Rule)})...)
		for _, o := range e.Overrides {
			t.add(slices.Concat([]string{"  " + o.Match, string(rules.KindOverride)}, settingsCells(o.Settings), []string{expires, ""})...)
		}
	}
	if len(stored.Entries) == 0 {
		fmt.Fprintln(w, "No rules or overrides are stored.")
	} else {
		t.write(w)
	}
	for _, bad := range stored.Invalid {
		fmt.Fprintf(w, "Proxies skip %s: %s\n", keyspace.Shorten(bad.Key), keyspace.Shorten(keyspace.Escape([]byte(bad.Cause))))
	}
}
