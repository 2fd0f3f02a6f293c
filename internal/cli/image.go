package cli

import (
	"bytes"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/quotaproxy/quotaproxy/internal/image"
)

func init() { register(newImageCommand) }

func newImageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Write this program's container image",
		Long: `Write a container image that holds this very program, as an archive that
"docker load" and "ctr images import" accept. It needs no builder and no network.`,
		Example: `  quotaproxy image | docker load
  quotaproxy image --tag quotaproxy:v1.2.3 --output quotaproxy.tar`,
		Args: arguments(0, 0),
	}
	path := cmd.Flags().StringP("output", "o", "-", "write to this `file`; - is standard output")
	tag := cmd.Flags().StringP("tag", "t", "quotaproxy:local", "the image's `name`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *path == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
			return errors.New("the image is not text: pipe it into another program, or give --output")
		}
		program, err := image.Program()
		if err != nil {
			return err
		}
		if *path == "-" {
			return image.Write(cmd.OutOrStdout(), program, *tag)
		}
		var archive bytes.Buffer // so that a bad tag leaves the file alone
		if err := image.Write(&archive, program, *tag); err != nil {
			return err
		}
		return os.WriteFile(*path, archive.Bytes(), 0o644)
	}
	return cmd
}
