package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
	"github.com/quotaproxy/quotaproxy/internal/accounting/snapshot"
	"github.com/quotaproxy/quotaproxy/internal/database"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/survey"
)

const (
	maxDepth = 32
	// A sample waits a second for its first answer, and a struggling etcd may need more.
	sampleAttempts = 5
)

type scanFlags struct {
	etcd     *etcdFlags
	list     *listFlags
	format   *output
	config   *configFlag
	snapshot string
	suggest  bool
	depth    int
}

// contents is what a scan read.
type contents struct {
	live      *accounting.Index
	history   *accounting.Index // each key's old revisions as one size; nil unless from a snapshot
	revision  int64
	database  accounting.Database // unless from a snapshot
	fileBytes int64               // of a snapshot
}

func init() { register(newScanCommand) }

func newScanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Show what fills an etcd or a snapshot, with no proxy",
		Long: `Read every key of an etcd or of a snapshot, and change nothing.

With no --config, show a tree of prefixes, and namespaces and resources for any
Kubernetes cluster found. With --config, show that file's groups and who would
be over. A snapshot also shows history: the bytes of old revisions.`,
		Example: `  quotaproxy scan --endpoints https://10.0.0.1:2379 --cacert ca.crt --cert etcd.crt --key etcd.key
  quotaproxy scan --snapshot backup.db --suggest > quotaproxy.yaml
  quotaproxy scan --snapshot backup.db --config quotaproxy.yaml --state exceeded`,
		Args: arguments(0, 0),
	}
	f := &scanFlags{etcd: addEtcdFlags(cmd), list: addListFlags(cmd, "history"), format: addOutputFlag(cmd)}
	cmd.Flags().StringVar(&f.snapshot, "snapshot", "", "read this snapshot, or a stopped member's db `file`")
	f.config = describeConfigFlag(cmd, "find etcd in this configuration `file`, and group keys by its rules")
	cmd.Flags().BoolVar(&f.suggest, "suggest", false, "print warn-mode rules that fit, as a configuration file")
	cmd.Flags().IntVar(&f.depth, "depth", 3, "levels of the tree of prefixes")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func (f *scanFlags) run(cmd *cobra.Command) (err error) {
	switch {
	case cmd.Flags().Changed("snapshot") && f.snapshot == "":
		return errors.New("--snapshot needs a file name")
	case f.snapshot != "" && cmd.Flags().Changed("endpoints"):
		return errors.New("give --snapshot or --endpoints, not both")
	case f.suggest && f.config.given() && f.snapshot != "":
		return errors.New("--suggest writes new rules, so with --snapshot it takes no --config")
	case !f.config.given() && f.list.state+f.list.mode != "":
		return errors.New("--state and --mode need the limits of a --config")
	case f.list.sort == "history" && f.snapshot == "":
		return errors.New("--sort history needs --snapshot: a live scan does not see old revisions")
	case f.depth < 1 || f.depth > maxDepth:
		return fmt.Errorf("--depth must be from 1 to %d", maxDepth)
	}
	var compiled *keyspace.Rules
	var quota int64
	var watchOnly bool
	if f.config.given() {
		var cfg *config.Config
		if cfg, compiled, err = f.config.loadRules(); err != nil {
			return err
		}
		quota, watchOnly = cfg.Brake().Quota, cfg.WatchOnly()
		if len(compiled.LabelKeys()) > 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), "A scan does not read labels, so it takes every namespace to have none. `quotaproxy usage` shows the groups and limits that labels give.")
		}
	}
	var read contents
	if f.snapshot != "" {
		read, err = readSnapshot(cmd, f.snapshot)
	} else {
		read, err = f.readEtcd(cmd, quota)
	}
	switch {
	case err != nil:
		return err
	case f.suggest:
		return showSuggestion(f.format, cmd.ErrOrStderr(), read)
	case compiled != nil:
		report := newScanReport(read, keyspace.Policy{Rules: compiled, WatchOnly: watchOnly})
		report.Problems = survey.Misfits(compiled, read.live)
		return f.showGroups(report)
	}
	if compiled, err = keyspace.Compile(survey.KubernetesRules(read.live)); err != nil {
		return err
	}
	report := newScanReport(read, keyspace.Policy{Rules: compiled})
	root := survey.Tree(read.live, read.history, f.depth, treeWidth)
	report.Tree = new(newBranch(root, root.Weight()))
	return f.showStructure(report)
}

func (f *scanFlags) readEtcd(cmd *cobra.Command, quota int64) (read contents, err error) {
	cluster, err := f.etcd.connect(cmd)
	if err != nil {
		return read, err
	}
	defer cluster.Close()
	draw, erase := newProgress(cmd.ErrOrStderr(), "keys")
	defer erase()
	if read.live, read.revision, err = follower.Scan(cmd.Context(), cluster.Own(), follower.ScanOptions{Progress: draw}); err != nil {
		return read, err
	}
	sampler := database.NewSampler(cluster, func() int64 { return quota })
	defer sampler.Close()
	for range sampleAttempts {
		if read.database = sampler.Sample(cmd.Context()); read.database.Err == nil {
			break
		}
	}
	return read, nil // a user who may only read keys gets the rest
}

func readSnapshot(cmd *cobra.Command, path string) (contents, error) {
	draw, erase := newProgress(cmd.ErrOrStderr(), "revisions")
	defer erase()
	read := contents{history: accounting.NewIndex()}
	addOld := func(key []byte, size int64) {
		entry, _ := read.history.Get(key)
		entry.Size += size
		read.history.Set(key, entry)
	}
	// Read takes no context, and Ctrl-C should not have to wait for gigabytes.
	done := make(chan error, 1)
	go func() {
		var err error
		read.live, read.revision, err = snapshot.Read(path, addOld, draw)
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return contents{}, context.Cause(cmd.Context())
	case err := <-done:
		if err != nil {
			return contents{}, err
		}
	}
	if info, err := os.Stat(path); err == nil {
		read.fileBytes = info.Size()
	}
	return read, nil
}

func showSuggestion(format *output, stderr io.Writer, read contents) error {
	suggested, err := survey.Suggest(read.live)
	if err != nil {
		return err
	}
	if len(suggested.Rules) == 0 {
		return fmt.Errorf("nothing to suggest: found no Kubernetes cluster and no shared prefix among %s", plural(read.live.Len(), "key"))
	}
	file := newSuggestion(suggested.Rules)
	coverage := "These rules leave no key outside a group."
	if left := suggested.Ungrouped; left.Keys > 0 {
		coverage = fmt.Sprintf("These rules leave %s in %s, %.1f%% of the live data, in no group and with no limit.",
			size(left.Bytes), plural(left.Keys, "key"), 100*share(left.Bytes, suggested.Total.Bytes))
		// The file usually goes unseen into a redirect, and JSON has no comments.
		fmt.Fprintln(stderr, coverage)
	}
	return show(format, file, func(w io.Writer, file suggestion) {
		fmt.Fprintf(w, "# Suggested by quotaproxy scan at revision %d. Every group has room to double,\n# and warn mode refuses nothing.\n", read.revision)
		fmt.Fprintln(w, "#", coverage)
		file.write(w)
	})
}
