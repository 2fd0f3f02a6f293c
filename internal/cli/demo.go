package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/demo"
)

func init() { register(newDemoCommand) }

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try the proxy on an embedded etcd with sample tenants",
		Long: `Start an etcd in a temporary directory with the proxy in front of it, show a
write passing, a warning, a refusal and a delete making room, and serve until
Ctrl-C. Nothing is kept.`,
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), demo.Options{
				Listen:      cmd.Flag("listen").Value.String(),
				AdminListen: cmd.Flag("admin-listen").Value.String(),
				Program:     os.Args[0],
				Out:         cmd.OutOrStdout(),
			})
		},
	}
	addListenFlags(cmd.Flags())
	return cmd
}
