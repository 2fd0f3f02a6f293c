package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/rules"
)

const storeTimeout = 30 * time.Second

func init() { register(newQuotaCommand) }

func newQuotaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quota",
		Short: "Change rules and limits on every replica, through etcd",
		Long: `Keep rules and overrides in etcd under /quotaproxy/, where every replica applies
them over its file's. Point --endpoints at etcd itself: a proxy refuses puts
under that prefix.`,
		// Without these two, cobra answers a misspelt subcommand with help and status 0.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newQuotaSetCommand(), newQuotaGetCommand(), newQuotaListCommand(), newQuotaDeleteCommand(), newQuotaModeCommand())
	return cmd
}

// withStore connects to etcd for the length of one use.
func (f *etcdFlags) withStore(cmd *cobra.Command, use func(context.Context, *rules.Store) error) error {
	cluster, err := f.connect(cmd, nil)
	if err != nil {
		return err
	}
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), storeTimeout)
	defer cancel()
	return use(ctx, rules.NewStore(cluster.Own()))
}

// completeStored offers the names that have something stored.
func (f *etcdFlags) completeStored(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var names []cobra.Completion
	if len(args) == 0 {
		f.unattended = true
		_ = f.withStore(cmd, func(ctx context.Context, store *rules.Store) error { // with no etcd there is nothing to offer
			stored, err := store.List(ctx)
			for _, e := range stored.Entries {
				if e.Kind != rules.KindMode && strings.HasPrefix(e.Name, typed) {
					names = append(names, e.Name)
				}
			}
			return err
		})
	}
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

func newQuotaGetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "get NAME", Short: "Show what is stored for a rule or a group", Args: arguments(1, 1)}
	etcd, format := addEtcdFlags(cmd), addOutputFlag(cmd)
	cmd.ValidArgsFunction = etcd.completeStored
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return etcd.withStore(cmd, func(ctx context.Context, store *rules.Store) error {
			entries, err := store.Get(ctx, args[0])
			if err != nil {
				return err
			}
			return showEntries(format, storedEntries{Entries: entries})
		})
	}
	return cmd
}

func newQuotaListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the stored rules and overrides", Args: arguments(0, 0)}
	etcd, format := addEtcdFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return etcd.withStore(cmd, func(ctx context.Context, store *rules.Store) error {
			stored, err := store.List(ctx)
			if err != nil {
				return err
			}
			return showEntries(format, storedEntries{stored.Entries, stored.Invalid})
		})
	}
	return cmd
}

func newQuotaDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME", Short: "Remove what is stored for a rule or a group", Args: arguments(1, 1)}
	etcd := addEtcdFlags(cmd)
	temporary := cmd.Flags().Bool("temporary", false, "end only what was set with --for")
	cmd.ValidArgsFunction = etcd.completeStored
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return etcd.withStore(cmd, func(ctx context.Context, store *rules.Store) error {
			remove, what := store.Delete, "what was stored for"
			if *temporary {
				remove, what = store.DeleteTemporary, "the temporary entry of"
			}
			if err := remove(ctx, args[0]); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Deleted %s %q.\n", what, args[0])
			return err
		})
	}
	return cmd
}

func newQuotaModeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "mode warn|configured",
		Short:     "Put every group in warn mode, or take that back",
		Example:   "  quotaproxy quota mode warn --for 30m",
		Args:      arguments(1, 1),
		ValidArgs: []cobra.Completion{"warn", "configured"},
	}
	etcd, ttl := addEtcdFlags(cmd), addExpiryFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var mode string
		if err := (choice{&mode, cmd.ValidArgs}).Set(args[0]); err != nil {
			return fmt.Errorf("mode %q: %w", args[0], err)
		}
		return etcd.withStore(cmd, func(ctx context.Context, store *rules.Store) error {
			if err := store.SetMode(ctx, mode == "warn", *ttl); err != nil {
				return err
			}
			outcome := "Every group is in its configured mode."
			switch {
			case *ttl > 0:
				outcome = "Every group is in warn mode for " + ttl.String() + "."
			case mode == "warn":
				outcome = `Every group is in warn mode until "quotaproxy quota mode configured".`
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), outcome)
			return err
		})
	}
	return cmd
}

// addExpiryFlag refuses 0, which would otherwise mean for ever.
func addExpiryFlag(cmd *cobra.Command) *time.Duration {
	ttl := new(time.Duration)
	cmd.Flags().Func("for", "undo the change after this `duration`, like 2h", func(text string) (err error) {
		if *ttl, err = time.ParseDuration(text); err == nil && *ttl <= 0 {
			err = errors.New("want a time above zero")
		}
		return err
	})
	return ttl
}

type storedEntries struct {
	Entries []rules.Entry   `json:"entries"`
	Invalid []rules.Invalid `json:"invalid,omitempty"`
}

func showEntries(format *output, stored storedEntries) error {
	t := newTable(slices.Concat([]string{"NAME", "KIND"}, settingsHeadings, []string{"EXPIRES", "SELECTS"})...)
	for _, e := range stored.Entries {
		rule, err := publicRule(e)
		if err != nil {
			return err
		}
		var expires string
		if e.Temporary() {
			expires = e.Expires.Format(time.RFC3339)
		}
		t.add(slices.Concat([]string{rule.Name, string(e.Kind)}, settingsCells(rule.Settings), []string{expires, selection(rule)})...)
		for _, o := range rule.Overrides {
			t.add(slices.Concat([]string{"  " + o.Match, string(rules.KindOverride)}, settingsCells(o.Settings), []string{expires, ""})...)
		}
	}
	return show(format, stored, func(w io.Writer, stored storedEntries) {
		if len(stored.Entries) == 0 {
			fmt.Fprintln(w, "No rules or overrides are stored.")
		} else {
			t.write(w)
		}
		for _, bad := range stored.Invalid {
			fmt.Fprintf(w, "Proxies skip %s: %s\n", bad.Key, keyspace.Escape([]byte(bad.Cause)))
		}
	})
}

// publicRule puts any kind of entry in the shape that check prints.
func publicRule(e rules.Entry) (api.Rule, error) {
	switch e.Kind {
	case rules.KindRule:
		compiled, err := rules.Compile([]config.Rule{*e.Rule})
		if err != nil {
			return api.Rule{}, err
		}
		rule := api.NewRule(compiled.List()[0])
		rule.Mode = cmp.Or(rule.Mode, "warn")
		return rule, nil
	case rules.KindOverride:
		policy, err := rules.InForce{Overrides: map[string]config.Settings{e.Name: *e.Settings}}.Policy()
		return api.Rule{Name: e.Name, Settings: api.NewSettings(policy.Stored[e.Name])}, err
	}
	return api.Rule{Name: "(every group)", Settings: api.Settings{Mode: "warn"}}, nil
}
