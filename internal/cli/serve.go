package cli

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/gctune"
	"github.com/quotaproxy/quotaproxy/internal/server"
)

func init() { register(newServeCommand) }

func newServeCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: `Run the proxy until SIGINT or SIGTERM.

Flags beat QUOTAPROXY_* variables, which beat the file. The file is read again
when it changes, and on SIGHUP.`,
		Example: "  quotaproxy serve --config quotaproxy.yaml --endpoints http://127.0.0.1:2379",
		Args:    arguments(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return serve(cmd, path) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&path, "config", "c", "", "configuration `file`")
	flags.StringSlice("endpoints", config.Default().Etcd.Endpoints, "etcd's client `URLs`")
	flags.String("data-dir", "", "`directory` of the checkpoint and the week's figures; off means none (default: under $XDG_STATE_HOME/quotaproxy)")
	addListenFlags(flags)
	return cmd
}

func addListenFlags(flags *pflag.FlagSet) {
	flags.String("listen", config.Default().Listen, "`address` for etcd's clients: HOST:PORT, unix://PATH, or off to only watch")
	flags.String("admin-listen", config.Default().Admin.Listen, "`address` for usage, metrics and health")
}

func serve(cmd *cobra.Command, path string) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	// A log pipe whose reader has gone must not end the proxy.
	signal.Ignore(syscall.SIGPIPE)

	stateDir := server.StateDir()
	file, cfg, err := server.OpenFile(path, cmd.Flags(), stateDir)
	if err != nil {
		return err
	}
	log, level, err := server.NewLog(cfg.Log, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	gctune.Start()
	log.Info("starting", zap.String("version", buildInfo().Version), zap.Int("rules", len(cfg.Quotas)))
	s, err := server.Start(server.Options{Config: cfg, File: file, StateDir: stateDir, Log: log, Level: level})
	if err != nil {
		return err
	}
	// Every port is open, so "systemctl start" may return. Without systemd this does nothing.
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		log.Warn("systemd could not be told that the proxy has started", zap.Error(err))
	}
	for {
		select {
		case <-hangups:
			s.Reload()
			continue
		case err = <-s.Failed():
		case <-cmd.Context().Done():
		}
		log.Info("shutting down")
		s.Stop()
		log.Info("stopped")
		return err
	}
}
