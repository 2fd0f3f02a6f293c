package cli

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is stamped into releases with -ldflags "-X …/internal/cli.version=v1.2.3".
var version string

type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func buildInfo() build {
	b := build{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	b.Version = cmp.Or(b.Version, "(devel)")
	return b
}

func init() { register(newVersionCommand) }

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: arguments(0, 0)}
	format := addOutputFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		return show(format, buildInfo(), func(w io.Writer, b build) {
			fmt.Fprintf(w, "quotaproxy %s %s %s\n", b.Version, b.Go, b.Platform)
		})
	}
	return cmd
}
