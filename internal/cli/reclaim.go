package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/database"
	"github.com/quotaproxy/quotaproxy/internal/database/plan"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

type reclaimFlags struct {
	etcd                *etcdFlags
	format              *output
	config              *configFlag
	dryRun, yes, unsafe bool
	keep                int64
}

// reclaimed is what reclaim planned and did.
type reclaimed struct {
	Revision  int64        `json:"revision"`
	CompactTo int64        `json:"compact_to"`
	NoSpace   bool         `json:"nospace"`
	Before    []memberFile `json:"before"`
	After     []memberFile `json:"after,omitempty"`
	Disarmed  bool         `json:"disarmed"`
	Largest   []holder     `json:"largest,omitempty"`
	// EstimatedBytes is the size that a dry run expects of each file.
	EstimatedBytes int64 `json:"estimated_bytes,omitempty"`
	// Reason says why the command stopped.
	Reason plan.Reason `json:"reason,omitempty"`
}

// memberFile is one member's file.
type memberFile struct {
	Member     string `json:"member"`
	Endpoint   string `json:"endpoint"`
	Leader     bool   `json:"leader"`
	Learner    bool   `json:"learner"`
	Bytes      int64  `json:"bytes"`
	InUseBytes int64  `json:"in_use_bytes"`
	QuotaBytes int64  `json:"quota_bytes,omitempty"`
	Problem    string `json:"problem,omitempty"` // why it has no figures
}

// filesOf lists the voting members in the order of their turns, and then the learners.
func filesOf(etcd plan.Etcd) (files []memberFile) {
	members := etcd.Voters()
	for _, m := range etcd.Members {
		if m.Learner {
			members = append(members, m)
		}
	}
	for _, m := range members {
		files = append(files, memberFile{m.Name, m.Endpoint, m.Leader, m.Learner, m.Size, m.InUse, m.Quota, m.Problem})
	}
	return files
}

func init() { register(newReclaimCommand) }

func newReclaimCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reclaim",
		Short: "Compact and defragment etcd, and clear its NOSPACE alarm",
		Long: `Free the room that old revisions and free pages take in etcd's file: compact,
defragment one member at a time with the leader last, and disarm NOSPACE.

It deletes no key. It shows its plan and asks first. It defragments only while
every voting member is healthy, and fails if it leaves etcd tight. --endpoints
must name etcd itself; one member is enough to find the rest.`,
		Example: `  quotaproxy reclaim --dry-run
  quotaproxy reclaim --keep 1000 --yes`,
		Args: arguments(0, 0),
	}
	f := &reclaimFlags{etcd: addEtcdFlags(cmd), format: addOutputFlag(cmd)}
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "show the plan, estimate what it frees, and change nothing")
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	cmd.Flags().Int64Var(&f.keep, "keep", 0, "spare the history of the last `N` revisions")
	cmd.Flags().BoolVar(&f.unsafe, "unsafe-defragment", false, "defragment even a version of etcd that this can corrupt")
	f.config = describeConfigFlag(cmd, "take etcd's address, the database section and the groups from this `file`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func (f *reclaimFlags) run(cmd *cobra.Command) (err error) {
	if f.keep < 0 {
		return errors.New("--keep cannot be negative")
	}
	var rules *keyspace.Rules
	brake := config.Default().Brake()
	if f.config.given() {
		var cfg *config.Config
		if cfg, rules, err = f.config.loadRules(); err != nil {
			return err
		}
		brake = cfg.Brake()
	}
	cluster, err := f.etcd.connect(cmd)
	if err != nil {
		return err
	}
	defer cluster.Close()
	r := database.NewReclaimer(cluster)
	defer r.Close()
	ctx := cmd.Context()
	etcd := r.Look(ctx, brake.Quota)
	goal := plan.Goal{UpTo: max(etcd.Revision-f.keep, etcd.Compacted), TightAt: brake.TightAt, Once: true, Unsafe: f.unsafe}
	if f.keep > 0 {
		goal.Keep = "--keep " + number(f.keep)
	}
	if halt, halted := r.Halt(etcd, goal); halted {
		return errors.New("nothing was changed: " + halt.Detail)
	}

	// The steps take minutes, so each is told as it ends, and beside any JSON.
	w := cmd.OutOrStdout()
	if f.format.json() {
		w = cmd.ErrOrStderr()
	}
	result := reclaimed{Revision: etcd.Revision, CompactTo: goal.UpTo, NoSpace: etcd.NoSpace, Before: filesOf(etcd)}
	defragment, _ := r.Defragmentation(etcd, goal)
	writeFiles(w, result.Before)
	writePlan(w, etcd, goal, defragment)
	finish := func(err error) error { return cmp.Or(show(f.format, result, func(io.Writer, reclaimed) {}), err) }
	if f.dryRun {
		result.EstimatedBytes, err = writeEstimate(cmd, w, cluster.Own(), etcd, goal)
		return finish(err)
	}
	if err := r.CheckRoot(ctx, etcd); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	if err := confirm(cmd, f.yes); err != nil {
		return err
	}

	fmt.Fprintln(w)
	etcd, last, err := r.Run(ctx, goal, brake.Quota, func(deed database.Deed) {
		fmt.Fprintf(w, "%s.\n", deed)
		result.Disarmed = result.Disarmed || deed.Action == plan.Disarm
	})
	if err != nil {
		return fmt.Errorf("stopped, and it is safe to run again: %w", err)
	}
	result.After, result.NoSpace, result.Reason = filesOf(etcd), result.NoSpace || result.Disarmed || etcd.NoSpace, last.Reason
	if result.Disarmed && !last.Blocked {
		fmt.Fprintln(w, "etcd takes writes again.")
	}
	if last.Reason == plan.LiveData || last.Reason == plan.KeepingHistory {
		if result.Largest, err = largestHolders(cmd, cluster.Own(), rules); err == nil {
			fmt.Fprintln(w)
			writeHolders(w, result.Largest)
		}
	}
	if last.Blocked {
		err = errors.Join(errors.New(last.Detail), err)
	}
	return finish(err)
}

func printable(text string) string { return keyspace.Escape([]byte(text)) }
