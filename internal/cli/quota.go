package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/rules"
)

const storeTimeout = 30 * time.Second

func init() { register(newQuotaCommand) }

func newQuotaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quota",
		Short: "Change rules and limits on every replica, through etcd",
		Long: `Keep rules and overrides in etcd under /quotaproxy/, where every replica applies
them over its file's. Give --config, or point --endpoints at etcd itself: a proxy
refuses puts under that prefix.`,
	}
	cmd.AddCommand(newQuotaSetCommand(), newQuotaGetCommand(), newQuotaListCommand(), newQuotaDeleteCommand(), newQuotaModeCommand())
	return cmd
}

// withStore connects to etcd for the length of one use.
func (f *etcdFlags) withStore(cmd *cobra.Command, use func(context.Context, *rules.Store) error) error {
	cluster, err := f.connect(cmd)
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
			return showEntries(format, entries, nil)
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
			return showEntries(format, stored.Entries, stored.Invalid)
		})
	}
	return cmd
}

type deletion struct {
	Deleted       string `json:"deleted"`
	TemporaryOnly bool   `json:"temporary_only"`
}

func newQuotaDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME", Short: "Remove what is stored for a rule or a group", Args: arguments(1, 1)}
	etcd, format := addEtcdFlags(cmd), addOutputFlag(cmd)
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
			return show(format, deletion{args[0], *temporary}, func(w io.Writer, d deletion) {
				fmt.Fprintf(w, "Deleted %s %q.\n", what, d.Deleted)
			})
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
	etcd, format, ttl := addEtcdFlags(cmd), addOutputFlag(cmd), addExpiryFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var mode string
		if err := (choice{&mode, cmd.ValidArgs}).Set(args[0]); err != nil {
			return fmt.Errorf("mode %q: %w", args[0], err)
		}
		return etcd.withStore(cmd, func(ctx context.Context, store *rules.Store) error {
			if err := store.SetMode(ctx, mode == "warn", *ttl); err != nil {
				return err
			}
			stored, err := store.List(ctx)
			if err != nil {
				return fmt.Errorf("the mode is set, but reading it back failed: %w", err)
			}
			return show(format, modeOf(stored), writeMode)
		})
	}
	return cmd
}

type storedMode struct {
	AllWarn bool      `json:"all_warn"`
	Expires time.Time `json:"expires,omitzero"`
}

// modeOf gives no expiry while a permanent entry lies beneath a temporary one.
func modeOf(stored rules.Stored) storedMode {
	for _, e := range stored.Entries { // the permanent one comes first
		if e.Kind == rules.KindMode {
			return storedMode{AllWarn: true, Expires: e.Expires}
		}
	}
	return storedMode{}
}

func writeMode(w io.Writer, mode storedMode) {
	switch {
	case !mode.AllWarn:
		fmt.Fprintln(w, "Every group is in its configured mode.")
	case mode.Expires.IsZero():
		fmt.Fprintln(w, `Every group is in warn mode until "quotaproxy quota mode configured".`)
	default:
		fmt.Fprintf(w, "Every group is in warn mode until %s.\n", mode.Expires.Format(time.RFC3339))
	}
}

// addExpiryFlag refuses 0, which would otherwise mean for ever.
func addExpiryFlag(cmd *cobra.Command) *time.Duration {
	ttl := new(time.Duration)
	cmd.Flags().Func("for", "undo the change after this `duration`, like 2h or 7d", func(text string) (err error) {
		if *ttl, err = config.ParseDuration(text); err == nil && *ttl <= 0 {
			err = errors.New("want a time above zero")
		}
		return err
	})
	return ttl
}
