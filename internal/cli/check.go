package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func init() { register(newCheckCommand) }

type checked struct {
	File  string     `json:"file"`
	Rules []api.Rule `json:"rules"`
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
		_, compiled, err := loadRules(*path)
		if err != nil {
			return err
		}
		result := checked{File: *path, Rules: api.NewRules(keyspace.Policy{Rules: compiled}).Rules}
		return show(format, result, func(w io.Writer, c checked) {
			fmt.Fprintf(w, "%s is valid: %s\n", c.File, plural(len(c.Rules), "rule"))
			if len(c.Rules) > 0 {
				fmt.Fprintln(w)
				writeRules(w, c.Rules)
			}
		})
	}
	return cmd
}
