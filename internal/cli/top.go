package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

func init() { register(newTopCommand) }

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top [GROUP]",
		Short: "Show the largest and the most rewritten keys, and who writes",
		Long: `Show the largest and the most rewritten keys of a group, of all the groups of a
rule, or of all etcd.

A key's writes are counted since the proxy started, in bounded memory. A figure
that may have missed some starts with ≥.

The writers are those of the last 5 to 10 minutes: each client, and for Kubernetes
objects each field manager. With no GROUP, it also shows who was granted leases.`,
		Args: arguments(0, 1),
	}
	admin, consistent, format := addAdminFlags(cmd), addConsistentFlag(cmd), addOutputFlag(cmd)
	limit := cmd.Flags().IntP("limit", "n", 10, fmt.Sprintf("rows in each list, up to %d", api.MaxTop))
	cmd.ValidArgsFunction = admin.completeGroup
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := admin.client()
		if err != nil {
			return err
		}
		top, err := client.Top(cmd.Context(), optional(args), *limit, *consistent)
		if err != nil {
			return err
		}
		return show(format, top, writeTop)
	}
	return cmd
}

func writeTop(w io.Writer, top api.Top) {
	if len(top.Largest) == 0 {
		fmt.Fprintln(w, "No keys.")
	} else {
		t := newTable(">SIZE", "LARGEST KEYS")
		for _, k := range top.Largest {
			t.add(size(k.Bytes), k.Key)
		}
		t.write(w)
	}
	fmt.Fprintln(w)
	writeHottest(w, top)
	if top.WrittenBytes > 0 {
		fmt.Fprintf(w, "Written in all: %s, including any earlier runs that the proxy remembers\n", size(top.WrittenBytes))
	}
	writeWriters(w, top.Writers, "WRITES", "RECENT WRITERS")
	writeWriters(w, top.Leases, "LEASES", "RECENTLY GRANTED TO")
}

func writeWriters(w io.Writer, writers []api.Writer, counted, heading string) {
	if len(writers) == 0 {
		return
	}
	estimates := false
	t := newTable(">WRITTEN", ">"+counted, ">LAST", heading, "CERTIFICATE", "USER", "FIELD MANAGER")
	for _, by := range writers {
		var about, written string
		if by.Estimate {
			about, estimates = "≈", true
		}
		if by.WrittenBytes > 0 {
			written = about + size(by.WrittenBytes)
		}
		if by.Elsewhere {
			by.Address = "(not through this replica)"
		}
		t.add(written, about+number(by.Writes), roughly(by.SecondsAgo)+" ago", by.Address, by.Certificate, by.User, by.Manager)
	}
	fmt.Fprintln(w)
	t.write(w)
	if estimates {
		fmt.Fprintln(w, "≈ marks an estimate: there were more writers, or more objects, than the proxy looks at.")
	}
}

func writeHottest(w io.Writer, top api.Top) {
	if len(top.Hottest) == 0 {
		fmt.Fprintln(w, "No key has been rewritten since the proxy started.")
		return
	}
	estimates := false
	t := newTable(">WRITTEN", ">WRITES", "MOST REWRITTEN KEYS")
	for _, k := range top.Hottest {
		var least string
		if k.Estimate {
			least, estimates = "≥", true
		}
		t.add(least+size(k.WrittenBytes), least+number(k.Writes), k.Key)
	}
	t.write(w)
	fmt.Fprintf(w, "Counted in the %s since the proxy started.\n", roughly(top.RunningSeconds))
	if estimates {
		fmt.Fprintln(w, "≥ marks an estimate: more keys were rewritten than the proxy keeps count of.")
	}
}
