package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/admin"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func init() { register(newExplainCommand) }

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain KEY",
		Short: "Show which groups and limits apply to a key",
		Long: `Show the groups that a key is in, or would be in, and where their limits come
from. It asks a running proxy, or with --config reads that file alone. With
--config and --live, it asks the proxy that the file describes.`,
		Example: `  quotaproxy explain /registry/configmaps/team-a/settings
  quotaproxy explain --config quotaproxy.yaml --escaped /t/acme/%00%FF`,
		Args:              arguments(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	proxy, consistent, format := addAdminFlags(cmd), addConsistentFlag(cmd), addOutputFlag(cmd)
	file := describeConfigFlag(cmd, "use the rules in this `file`, and no proxy")
	ask := cmd.Flags().Bool("live", false, "with --config: ask the proxy that the file describes")
	escaped := cmd.Flags().Bool("escaped", false, "KEY is percent-encoded, as top prints it")
	labels := cmd.Flags().StringToString("labels", nil, "with --config: the labels of the key's namespace, as `NAME=VALUE,...`")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		key := args[0]
		if *escaped {
			if key, err = url.PathUnescape(key); err != nil {
				return fmt.Errorf("--escaped: %w", err)
			}
		}
		if key == "" {
			return errors.New("the key is empty")
		}
		var answer api.Explanation
		live := *ask || !file.given()
		if !live && cmd.Flags().Changed("admin") {
			return errors.New("--config reads the file alone, so it takes --admin only with --live")
		}
		if live && len(*labels) > 0 {
			return errors.New("--labels needs --config without --live: a running proxy knows the labels")
		}
		if live {
			var client *api.Client
			if client, err = proxy.client(); err == nil {
				answer, err = client.Explain(cmd.Context(), []byte(key), *consistent)
			}
		} else {
			answer, err = explainOffline(file, []byte(key), *labels)
		}
		if err != nil {
			return err
		}
		return show(format, answer, func(w io.Writer, e api.Explanation) { writeExplanation(w, e, live) })
	}
	return cmd
}

func explainOffline(file *configFlag, key []byte, labels map[string]string) (api.Explanation, error) {
	cfg, rules, err := file.loadRules()
	if err != nil {
		return api.Explanation{}, err
	}
	rules = rules.WithLabels(keyspace.Labels{string(rules.ObjectOf(key).Namespace): labels})
	answer := api.Explanation{Key: keyspace.Escape(key), Groups: []api.Group{}, NamespaceLabels: api.NewLabels(rules, key)}
	for _, match := range rules.Match(key, new(keyspace.Matches)) {
		name := string(match.Group)
		limits := keyspace.Policy{Rules: rules, WatchOnly: cfg.WatchOnly()}.Limits(name)
		answer.Groups = append(answer.Groups, admin.NewGroup(enforce.GroupReport{Name: name, Limits: limits}))
	}
	return answer, nil
}

func writeExplanation(w io.Writer, e api.Explanation, live bool) {
	switch {
	case e.Stored != nil:
		fmt.Fprintf(w, "%s takes %s and was last written at revision %d.\n", e.Key, size(e.Stored.Bytes), e.Stored.ModRevision)
		if e.Stored.Terminating {
			fmt.Fprintln(w, "It holds a terminating object.")
		}
	case live:
		fmt.Fprintf(w, "%s does not exist.\n", e.Key)
	}
	if h := e.HeldBack; h != nil {
		fmt.Fprintf(w, "A brake in hard mode holds back a put of it now: %s; %s.\n", h.Cause, h.Advice)
	}
	writeLabels(w, e.NamespaceLabels, live)
	if len(e.Groups) == 0 {
		fmt.Fprintf(w, "No rule selects %s, so no limit applies to it.\n", e.Key)
		return
	}
	if live {
		fmt.Fprintln(w)
	}
	t := newTable("GROUP", "MODE", "STATE", ">SIZE", ">MAX BYTES", ">MIN BYTES", ">KEYS", ">MAX KEYS", ">WRITE RATE", ">SEATS", ">MAX WATCHERS", ">RESERVE", "LIMITS FROM")
	for _, g := range e.Groups {
		var bytes, keys string
		if live {
			bytes, keys = size(g.Bytes), number(g.Keys)
		}
		seats := ifSet(g.MaxConcurrency, number)
		if g.AutoConcurrency {
			seats = "auto"
		}
		t.add(g.Name, g.Mode, g.State, bytes, ifSet(g.MaxBytes, size), promise(g), keys, ifSet(g.MaxKeys, number),
			ifSet(g.MaxWriteRate, api.Rate.String), seats, ifSet(g.MaxWatchers, number), ifAny(g.ReserveBytes, size), g.LimitSource)
	}
	t.write(w)
}

func writeLabels(w io.Writer, labels map[string]*string, live bool) {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if value := labels[name]; value != nil {
			words = append(words, "the label "+keyspace.Escape([]byte(name+"="+*value)))
		} else {
			words = append(words, "no label "+keyspace.Escape([]byte(name)))
		}
	}
	switch {
	case len(words) == 0:
	case live:
		fmt.Fprintf(w, "Its namespace has %s.\n", strings.Join(words, ", and "))
	default:
		fmt.Fprintf(w, "This takes its namespace to have %s; --labels sets that.\n", strings.Join(words, ", and "))
	}
}
