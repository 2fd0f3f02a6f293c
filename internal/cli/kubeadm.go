package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/kubeadm"
)

type kubeadmFlags struct {
	node        kubeadm.Node
	dryRun, yes bool
}

func init() { register(newKubeadmCommand) }

func newKubeadmCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "kubeadm", Short: "Put the proxy before this node's kube-apiserver, or take it out"}
	cmd.AddCommand(newInstallCommand(), newUninstallCommand(), newKeepCommand())
	return cmd
}

func addNodeFlags(cmd *cobra.Command) *kubeadmFlags {
	f := new(kubeadmFlags)
	cmd.Args = arguments(0, 0)
	cmd.Flags().StringVar(&f.node.EtcdServers, "etcd-servers", "", "etcd's own `URLs`, if the node no longer shows them or they have changed")
	cmd.Flags().DurationVar(&f.node.Timeout, "timeout", 5*time.Minute, "how long to wait for each pod")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "show the plan, and change nothing")
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	cmd.Flags().StringVar(&f.node.Root, "root", "/", "the top of the node's files, for tests")
	cmd.Flags().Lookup("root").Hidden = true
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case f.node.Timeout <= 0:
			return errors.New("--timeout must be above 0")
		case f.node.Root == "/" && os.Geteuid() != 0:
			return errors.New("run this as root, on a control-plane node")
		}
		return nil
	}
	return f
}

func newInstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Run the proxy as a static pod, and send kube-apiserver through it",
		Long: `Run the proxy as a static pod on this control-plane node, and send kube-apiserver
through it. Run it as root, on one node after another.

It takes etcd's addresses and certificates from kube-apiserver's manifest, so the
file of --config needs only rules. With no file it keeps the installed one, or
starts in warn mode. It shows its plan and asks first, and puts everything back
if the API does not return.

Running it again is safe. It finishes an interrupted run, and upgrades the pod
to this program.`,
		Example: `  quotaproxy kubeadm install --dry-run
  quotaproxy kubeadm install --config rules.yaml`,
	}
	f := addNodeFlags(cmd)
	path := cmd.Flags().StringP("config", "c", "", "install this configuration `file`")
	imageRef := cmd.Flags().String("image", "", "run this `image`, instead of importing this program's with ctr")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plan, cfg, err := f.node.Install(cmd.Context(), *path, *imageRef)
		if err != nil {
			return fmt.Errorf("nothing was changed: %w", err)
		}
		rules, err := keyspace.Compile(cfg.Rules())
		if err != nil {
			return err
		}
		w := cmd.OutOrStdout()
		writeRules(w, api.NewRules(keyspace.Policy{Rules: rules}).Rules)
		fmt.Fprintln(w)
		done := `kube-apiserver goes through the proxy. "quotaproxy usage" shows what fills etcd.`
		if !slices.ContainsFunc(rules.List(), keyspace.Rule.AnyHard) {
			done += "\nNo rule is hard, so nothing is refused. Set \"mode: hard\" in /etc/quotaproxy/quotaproxy.yaml to protect etcd."
		} else if (keyspace.Policy{Rules: rules, Database: cfg.Brake()}).Brake().Mode != keyspace.Hard {
			plan.Notes = append(plan.Notes, noBrake)
		}
		return f.carryOut(cmd, plan, done+"\nDo the same on every other control-plane node.")
	}
	return cmd
}

func newUninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Send kube-apiserver straight to etcd again, and remove the proxy",
		Long: `Give kube-apiserver its original --etcd-servers, and then remove the proxy from
this node. The first step needs neither the proxy nor the API, so this is also the
way back in an emergency. Whatever it could not reach is listed, with exit status 1.`,
	}
	f := addNodeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plan, err := f.node.Uninstall(cmd.Context(), func(text string) { fmt.Fprintln(cmd.OutOrStdout(), text) })
		if err != nil {
			return fmt.Errorf("nothing was changed: %w", err)
		}
		return f.carryOut(cmd, plan, "The proxy is gone from this node.")
	}
	return cmd
}

// newKeepCommand is what the unit that install enables runs.
func newKeepCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "keep", Hidden: true}
	f := addNodeFlags(cmd)
	proxy, caFile := cmd.Flags().String("proxy", "", "the proxy's `URL`"), cmd.Flags().String("proxy-cafile", "", "the `file` that verifies it")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switched, err := f.node.Keep(cmd.Context(), *proxy, *caFile)
		if switched && err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), "kube-apiserver's manifest was rewritten, and has been switched to the proxy again.")
		}
		return err
	}
	return cmd
}

func (f *kubeadmFlags) carryOut(cmd *cobra.Command, plan *kubeadm.Plan, done string) error {
	w := cmd.OutOrStdout()
	fmt.Fprintln(w, "Plan:")
	for i, text := range plan.Steps() {
		fmt.Fprintf(w, "  %d. %s\n", i+1, strings.ReplaceAll(text, "\n", "\n     "))
	}
	for _, note := range plan.Notes {
		fmt.Fprintf(w, "\n%s\n", note)
	}
	if f.dryRun {
		return nil
	}
	if err := confirm(cmd, f.yes); err != nil {
		return err
	}
	// A login that breaks off must not leave the node between a switch and its undoing.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	fmt.Fprintln(w)
	if err := plan.Run(cmd.Context(), func(step string) { fmt.Fprintf(w, "%s ...\n", step) }); err != nil {
		return err
	}
	fmt.Fprintf(w, "\n%s\n", done)
	return nil
}
