package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

func init() { register(newUsageCommand) }

func newUsageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage [GROUP]",
		Short: "Show the groups of a running proxy",
		Long: `Show each group's usage beside its limits, fullest first.

With a name, show that group and those below it: "tenants" lists every tenant,
and "namespaces/team-a" also splits the namespace by resource. A group of a rule
with per: label is split by namespace too.`,
		Example: `  quotaproxy usage --state exceeded
  quotaproxy usage --sort history -n 10
  quotaproxy usage namespaces/team-a`,
		Args: arguments(0, 1),
	}
	admin, consistent, format := addAdminFlags(cmd), addConsistentFlag(cmd), addOutputFlag(cmd)
	list := addListFlags(cmd, "history", "growth", "written", "refusals")
	cmd.ValidArgsFunction = admin.completeGroup
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := admin.client()
		if err != nil {
			return err
		}
		usage, err := client.Usage(cmd.Context(), optional(args), *consistent)
		if err != nil {
			return err
		}
		// A cluster has dozens of pseudo-groups, so a table or a short list has them only when they matter.
		pseudo := slices.DeleteFunc(slices.Clone(usage.PseudoGroups), func(g api.Group) bool {
			return len(args) == 0 && !g.Heavy && g.Warned+g.Rejected+g.Paced == 0 && (list.sort != "history" || g.History() == 0)
		})
		all := slices.Concat(usage.Groups, usage.EmptyGroups, pseudo)
		if list.limit > 0 {
			usage.PseudoGroups = pseudo
		}
		usage.PseudoGroups = list.apply(usage.PseudoGroups, format)
		usage.Groups, usage.EmptyGroups = list.apply(usage.Groups, format), list.apply(usage.EmptyGroups, format)
		return show(format, usage, func(w io.Writer, usage api.Usage) {
			writeGroups(w, list.apply(all, format), len(all))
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
