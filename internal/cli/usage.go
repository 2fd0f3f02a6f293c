package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

func init() { register(newUsageCommand) }

func newUsageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage [GROUP]",
		Short: "Show the groups of a running proxy",
		Long: `Show each group's usage beside its limits. Those that need attention come first,
and then the fullest.

With a name, show that group and those below it: "tenants" lists every tenant,
and "namespaces/team-a" also splits the namespace by resource. A group of a rule
with per: label is split by namespace too.

The proxy remembers a week. --since shows how much each group grew and wrote in
some part of it, and --suggest prints rules with room for twice each group's peak.`,
		Example: `  quotaproxy usage --state exceeded
  quotaproxy usage --sort history -n 10
  quotaproxy usage --sort read -n 10
  quotaproxy usage namespaces/team-a
  quotaproxy usage --since 12h -n 10
  quotaproxy usage --suggest > suggested.yaml`,
		Args: arguments(0, 1),
	}
	admin, consistent, format := addAdminFlags(cmd), addConsistentFlag(cmd), addOutputFlag(cmd)
	list := addListFlags(cmd, "history", "growth", "written", "refusals", "requests", "read", "sent", "watchers", "waiting")
	since := cmd.Flags().String("since", "", "show and sort by growth over this `period`, up to 7d; with a --sort by load, the period of its rates")
	suggest := cmd.Flags().Bool("suggest", false, "print warn-mode rules that fit the week's peaks, as a configuration file")
	for _, name := range []string{"since", "sort", "state", "mode", "search", "limit"} {
		cmd.MarkFlagsMutuallyExclusive("suggest", name)
	}
	cmd.ValidArgsFunction = admin.completeGroup
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := admin.client()
		if err != nil {
			return err
		}
		switch {
		case *suggest && len(args) > 0:
			return errors.New("--suggest covers every group, so it takes no name")
		case *suggest:
			return suggestFromPeaks(cmd, client, format, *consistent)
		}
		var period time.Duration
		if list.period = cmd.Flags().Changed("since"); list.period {
			if period, err = api.ParsePeriod(*since); err != nil {
				return fmt.Errorf("--since: %w", err)
			}
			list.sort = cmp.Or(list.sort, "growth")
		}
		usage, err := client.UsageSince(cmd.Context(), optional(args), period, *consistent)
		if err != nil {
			return err
		}
		// A cluster has dozens of pseudo-groups, so a table or a short list has them only when they matter.
		pseudo := slices.DeleteFunc(slices.Clone(usage.PseudoGroups), func(g api.Group) bool {
			figure := map[string]int64{"history": g.History(), "growth": g.GrowthBytes, "written": list.written(g)}[list.sort]
			busy := g.Load.Queued() > 0 || list.showsLoad() && (g.Load.PerSecond != api.Rates{} || g.Load.Watchers > 0)
			return len(args) == 0 && !busy && !g.Heavy && g.Warned+g.Rejected+g.Paced == 0 && figure == 0
		})
		all := slices.Concat(usage.Groups, usage.EmptyGroups, pseudo)
		if len(args) == 0 {
			all = append(all, list.spanning(usage.SpanningReads)...)
		}
		if list.limit > 0 {
			usage.PseudoGroups = pseudo
		}
		usage.PseudoGroups = list.apply(usage.PseudoGroups, format)
		usage.Groups, usage.EmptyGroups = list.apply(usage.Groups, format), list.apply(usage.EmptyGroups, format)
		return show(format, usage, func(w io.Writer, usage api.Usage) {
			list.write(w, all, format)
			if list.showsGrowth() && !list.showsLoad() {
				writePeriod(w, usage, period)
			}
			if list.showsLoad() {
				writeLoadPeriod(w, usage)
			}
			for _, g := range usage.Groups {
				writeParts(w, "NAMESPACE", g.Namespaces, g.Bytes)
				writeParts(w, "RESOURCE", g.Resources, g.Bytes)
			}
			fmt.Fprintln(w)
			writeTotals(w, usage)
		})
	}
	return cmd
}

// writePeriod says what time the table covers. asked is 0 without --since.
func writePeriod(w io.Writer, usage api.Usage, asked time.Duration) {
	columns := "GROWTH covers"
	if asked > 0 {
		columns = "GROWTH and WRITTEN cover"
	}
	fmt.Fprintf(w, "%s the last %s", columns, roughly(usage.GrowthSeconds))
	if usage.GrowthSeconds == usage.WatchedSeconds {
		fmt.Fprint(w, ", which is as long as the proxy has watched")
	}
	fmt.Fprintln(w, ".")
	if younger := youngerRules(usage, usage.GrowthSeconds); younger != "" {
		fmt.Fprintln(w, younger)
	}
	if usage.UnwatchedSeconds > 0 {
		fmt.Fprintf(w, "The proxy was not watching for %s of the last %s; what changed then is dated at its return.\n",
			roughly(usage.UnwatchedSeconds), roughly(usage.WatchedSeconds))
	}
}

// youngerRules names the rules that have not been watched for all of the last
// seconds, and is empty if there are none.
func youngerRules(usage api.Usage, seconds int64) string {
	var rules []string
	for _, name := range slices.Sorted(maps.Keys(usage.YoungerRules)) {
		if age := usage.YoungerRules[name]; age <= seconds {
			rules = append(rules, fmt.Sprintf("%s (%s ago)", name, roughly(age)))
		}
	}
	if len(rules) == 0 {
		return ""
	}
	return "These rules have been watched only since they were added or given other keys: " + strings.Join(rules, ", ") + "."
}

func writeParts(w io.Writer, heading string, parts []api.Part, whole int64) {
	if len(parts) == 0 {
		return
	}
	t := newTable(heading, ">SIZE", ">KEYS", "SHARE")
	for _, r := range parts {
		t.add(r.Name, size(r.Bytes), number(r.Keys), bar(share(r.Bytes, whole)))
	}
	fmt.Fprintln(w)
	t.write(w)
}
