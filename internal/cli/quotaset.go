package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/rules"
)

func newQuotaSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Store a rule, or other limits for a rule or a group",
		Long: `With --prefix, --range or --kubernetes, store a rule. It replaces the file's rule
of that name.

With limits alone, change those of one group, like tenants/acme, or those of a
rule, like tenants. A rule's overrides still beat its own limits. The proxy at
--admin is asked whether the name matches a rule.

Limits stored earlier under the name are kept.`,
		Example: `  quotaproxy quota set billing --prefix /billing/ --max-bytes 100MiB --mode hard
  quotaproxy quota set tenants/acme --max-bytes 2GiB --for 2h`,
		Args: arguments(1, 1),
	}
	etcd, format, ttl := addEtcdFlags(cmd), addOutputFlag(cmd), addExpiryFlag(cmd)
	cmd.ValidArgsFunction = etcd.completeStored
	admin, force := addAdminFlags(cmd), cmd.Flags().Bool("force", false, "store limits even if the name matches no rule")
	var change config.Rule
	var kubernetes config.Kubernetes
	flags := cmd.Flags()
	flags.StringArrayVar(&change.Prefixes, "prefix", nil, "select keys by this `prefix`, which may hold *, {name} and a byte such as {%FD}; repeatable")
	flags.StringArrayVar(&change.Except, "except", nil, "leave out this `prefix`; repeatable")
	flags.Func("range", "select the keys in `START,END`, without END; repeatable", func(text string) error {
		ends := strings.Split(text, ",")
		if len(ends) != 2 {
			return errors.New("want START,END with exactly one comma")
		}
		change.Ranges = append(change.Ranges, config.Range{Start: ends[0], End: ends[1]})
		return nil
	})
	flags.StringArrayVar(&kubernetes.Prefix, "kubernetes", nil, "select Kubernetes objects under this `prefix`, like /registry; repeatable")
	addChoice(cmd, &kubernetes.Layout, "layout", "", "with --kubernetes: the keys are kcp's, and each workspace is a cluster", "kcp")
	addChoice(cmd, &kubernetes.Per, "per", "", "with --kubernetes: what a group is (default namespace)", "namespace", "label", "resource", "cluster")
	flags.StringVar(&kubernetes.Label, "label", "", "with --per label: the `name` of the label whose value namespaces share a group by")
	addChoice(cmd, &kubernetes.Scope, "scope", "", "with --kubernetes: only objects of this scope", "namespaced", "cluster")
	flags.StringSliceVar(&kubernetes.Namespaces, "namespaces", nil, "with --kubernetes: only the namespaces that match these `globs`")
	flags.StringSliceVar(&kubernetes.ExceptNamespaces, "except-namespaces", nil, "with --kubernetes: leave out the namespaces that match these `globs`")
	addChoice(cmd, &change.Mode, "mode", "", "what happens at a limit", "warn", "hard")
	addSetting(flags, &change.MaxBytes, config.ParseSize, "max-bytes", "limit on the `size` of live keys and values")
	addSetting(flags, &change.MinBytes, config.ParseSize, "min-bytes", "`size` that one group can always grow to, whatever others do")
	addSetting(flags, &change.MaxKeys, parseCount, "max-keys", "limit on the `number` of keys")
	addSetting(flags, &change.MaxWriteRate, config.ParseRate, "max-write-rate", "limit on the `rate` of writing, like 64MiB/min")
	addSetting(flags, &change.MaxConcurrency, config.ParseSeats, "max-concurrency", "`number` of seats that the calls of a group may hold in etcd, or auto, or unlimited")
	addSetting(flags, &change.MaxWatchers, parseCount, "max-watchers", "limit on the `number` of open watches, through each replica")
	addSetting(flags, &change.WarnAt, config.ParsePercent, "warn-at", "`percent` of a limit at which the state turns to warning")
	addSetting(flags, &change.Reserve, config.ParseSize, "reserve", "`size` of the reserve above the limit")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		change.Name = args[0]
		for _, prefix := range slices.Concat(change.Prefixes, change.Except, kubernetes.Prefix) {
			if strings.Contains(prefix, ",/") || strings.Contains(prefix, "/,") {
				return fmt.Errorf("%q could be one prefix or several: repeat the flag for each, or write the rule in the file", prefix)
			}
		}
		if len(kubernetes.Prefix) > 0 {
			change.Kubernetes = &kubernetes
		}
		for _, name := range []string{"layout", "per", "label", "scope", "namespaces", "except-namespaces"} {
			if flags.Changed(name) && change.Kubernetes == nil {
				return fmt.Errorf("--%s needs --kubernetes", name)
			}
		}
		return etcd.withStore(cmd, func(ctx context.Context, store *rules.Store) error {
			if selects := len(change.Prefixes)+len(change.Ranges)+len(kubernetes.Prefix) > 0; !selects && !*force {
				if err := checkOverride(ctx, cmd, admin, store, change.Keyspace()); err != nil {
					return err
				}
			}
			entry, err := store.Set(ctx, change.Keyspace(), *ttl)
			if err != nil {
				return err
			}
			if entry.Kind == rules.KindOverride && !strings.Contains(entry.Name, "/") {
				fmt.Fprintf(cmd.ErrOrStderr(), "This changes every group of the rule %s, except where an override or a ResourceQuota sets the same limit.\n", entry.Name)
			}
			return showEntries(format, []rules.Entry{entry}, nil)
		})
	}
	return cmd
}

// addSetting adds a flag that leaves setting nil unless it is given.
func addSetting[T any](flags *pflag.FlagSet, setting **T, parse func(string) (T, error), name, usage string) {
	flags.Func(name, usage, func(text string) error {
		value, err := parse(text)
		*setting = &value
		return err
	})
}

func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, errors.New("want a whole number, 0 or more")
	}
	return n, nil
}
