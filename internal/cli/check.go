package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func init() { register(newCheckCommand) }

const noBrake = "There are hard rules but no brake: a group inside its limits can still fill etcd with old revisions. Set database.mode to hard."

const onlyWatching = "listen is off: the proxy only watches. It counts what hard mode would have refused, and refuses nothing."

type checked struct {
	File  string     `json:"file"`
	Rules []api.Rule `json:"rules"`
	// Advice is about what is valid but probably not wanted.
	Advice []string `json:"advice,omitempty"`
}

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --config FILE",
		Short: "Validate a configuration file",
		Long: `Read a configuration file as serve would, QUOTAPROXY_* variables included, and
list its rules. Nothing is contacted. A mistake gives exit status 1.`,
		Args: arguments(0, 0),
	}
	path := cmd.Flags().StringP("config", "c", "", "configuration `file`")
	format := addOutputFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		if *path == "" {
			return errors.New("name the file to check with --config")
		}
		text, err := config.Read(*path) // once, since it may be a pipe
		if err != nil {
			return err
		}
		cfg, err := config.LoadText(*path, text, nil)
		if err := cmp.Or(err, config.CheckNotEmpty(*path, string(text))); err != nil {
			return err
		}
		compiled, err := keyspace.Compile(cfg.Rules())
		if err != nil {
			return err
		}
		policy := keyspace.Policy{Rules: compiled, WatchOnly: cfg.WatchOnly(), Database: cfg.Brake()}
		result := checked{File: *path, Rules: api.NewRules(policy).Rules}
		if cfg.WatchOnly() {
			result.Advice = append(result.Advice, onlyWatching)
		} else if policy.Brake().Mode != keyspace.Hard && slices.ContainsFunc(compiled.List(), keyspace.Rule.AnyHard) {
			result.Advice = append(result.Advice, noBrake)
		}
		return show(format, result, func(w io.Writer, c checked) {
			fmt.Fprintf(w, "%s is valid: %s\n", c.File, plural(len(c.Rules), "rule"))
			if len(c.Rules) > 0 {
				fmt.Fprintln(w)
				writeRules(w, c.Rules)
			}
			for _, advice := range c.Advice {
				fmt.Fprintf(w, "\n%s\n", advice)
			}
		})
	}
	return cmd
}
