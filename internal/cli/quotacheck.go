package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/rules"
)

// checkOverride fails if limits stored as change would have no effect, or promise what they cannot.
// Only a
// proxy knows its file's rules, so if none answers it says that and lets the name pass.
func checkOverride(ctx context.Context, cmd *cobra.Command, admin *adminFlags, store *rules.Store, change keyspace.Rule) error {
	name := change.Name
	client, err := admin.client()
	if err != nil {
		return err
	}
	stored, err := store.List(ctx) // the proxy may not have read a rule that was stored a moment ago
	if err != nil {
		return err
	}
	p, err := rules.Merge(nil, stored)
	settings := change.Over(p.Stored[name])
	if err == nil && p.Rules.Overridable(name) {
		return p.CheckPromise(name, settings)
	}
	asking, cancel := context.WithTimeout(ctx, briefTimeout)
	defer cancel()
	running, err := client.Rules(asking)
	if err != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Could not check that %q matches a rule: %v. Name a proxy with --admin.\n", name, err)
		return nil
	}
	if p.Rules, err = running.Grouping(); err != nil {
		return err
	}
	if p.Rules.Overridable(name) {
		return p.CheckPromise(name, settings)
	}
	return fmt.Errorf("%q would have no effect: %s (--force stores it all the same)", name, whyIdle(p.Rules.List(), name))
}

func whyIdle(list []keyspace.Rule, name string) string {
	if len(list) == 0 {
		return "the proxy has no rules"
	}
	typed, _, _ := strings.Cut(name, "/")
	distance := func(r keyspace.Rule) int { return levenshtein.ComputeDistance(typed, r.Name) }
	nearest := slices.MinFunc(list, func(a, b keyspace.Rule) int { return distance(a) - distance(b) }).Name
	if nearest == typed {
		return fmt.Sprintf("no group of the rule %s has a name of that many parts; `quotaproxy usage %[1]s` lists them", typed)
	}
	return fmt.Sprintf("there is no rule %q; did you mean %q?", typed, nearest+name[len(typed):])
}
