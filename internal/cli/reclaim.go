package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/database"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// stillFull is the part of its quota from which a defragmented file is worth a warning.
const stillFull = 0.9

type reclaimFlags struct {
	etcd        *etcdFlags
	format      *output
	config      string
	dryRun, yes bool
	keep        int64
}

// reclaimed is what reclaim planned and did.
type reclaimed struct {
	Revision  int64           `json:"revision"`
	CompactTo int64           `json:"compact_to"`
	NoSpace   bool            `json:"nospace"`
	Before    []database.File `json:"before"`
	After     []database.File `json:"after,omitempty"`
	Disarmed  bool            `json:"disarmed"`
	Largest   []holder        `json:"largest,omitempty"`
}

func init() { register(newReclaimCommand) }

func newReclaimCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reclaim",
		Short: "Compact and defragment etcd, and clear its NOSPACE alarm",
		Long: `Free the room that old revisions and free pages take in etcd's file: compact,
defragment one member at a time with the leader last, and disarm NOSPACE.

It deletes no key. It shows its plan and asks first, and stops if a member is not
healthy. --endpoints must name etcd itself; one member is enough to find the rest.`,
		Example: `  quotaproxy reclaim --dry-run
  quotaproxy reclaim --keep 1000 --yes`,
		Args: arguments(0, 0),
	}
	f := &reclaimFlags{etcd: addEtcdFlags(cmd), format: addOutputFlag(cmd)}
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "show the plan and change nothing")
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	cmd.Flags().Int64Var(&f.keep, "keep", 0, "spare the history of the last `N` revisions")
	cmd.Flags().StringVarP(&f.config, "config", "c", "", "take etcd's address, database.quota and the groups from this `file`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func (f *reclaimFlags) run(cmd *cobra.Command) (err error) {
	if f.keep < 0 {
		return errors.New("--keep cannot be negative")
	}
	var rules *keyspace.Rules
	var fileEtcd *config.Etcd
	var quota int64
	if f.config != "" {
		var cfg *config.Config
		if cfg, rules, err = loadRules(f.config); err != nil {
			return err
		}
		fileEtcd, quota = &cfg.Etcd, cfg.Brake().Quota
	}
	cluster, err := f.etcd.connect(cmd, fileEtcd)
	if err != nil {
		return err
	}
	defer cluster.Close()
	r, err := database.NewReclaimer(cmd.Context(), cluster, quota)
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	defer r.Close()

	// The steps take minutes, so each is told as it ends, and beside any JSON.
	w := cmd.OutOrStdout()
	if f.format.json() {
		w = cmd.ErrOrStderr()
	}
	result := reclaimed{Revision: r.Revision, CompactTo: max(r.Revision-f.keep, r.Compacted), NoSpace: r.NoSpace(), Before: r.Files()}
	result.writePlan(w, r.Compacted)
	if !f.dryRun {
		if err := f.confirm(cmd); err != nil {
			return err
		}
		if err := result.carryOut(cmd.Context(), w, r); err != nil {
			return fmt.Errorf("stopped, and it is safe to run again: %w", err)
		}
	}
	full, over := result.fullest()
	if full != nil {
		f.writeStillFull(w, *full, over)
		if result.Largest, err = largestHolders(cmd, cluster.Own(), rules); err != nil {
			return err
		}
		writeHolders(w, result.Largest)
	}
	if err := show(f.format, result, func(io.Writer, reclaimed) {}); err != nil || !over {
		return err
	}
	return errors.New("etcd is still over its quota: delete keys, which etcd allows under NOSPACE, or raise --quota-backend-bytes; then run this again")
}

func (r *reclaimed) writePlan(w io.Writer, compacted int64) {
	t := newTable("MEMBER", "ENDPOINT", ">FILE", ">IN USE", ">QUOTA", "")
	var order []string
	for _, file := range r.Before {
		name, role := printable(file.Member), ""
		if file.Leader {
			role = "leader"
		}
		if file.Learner {
			role = "learner, which cannot be defragmented"
		} else {
			order = append(order, name)
		}
		t.add(name, printable(file.Endpoint), size(file.Bytes), size(file.InUseBytes), ifAny(file.QuotaBytes, size), role)
	}
	t.write(w)
	fmt.Fprintln(w, "\nThe plan, which deletes no key:")
	if r.CompactTo > compacted {
		fmt.Fprintf(w, "- Compact to revision %d of %d. Older revisions are lost, and a watch that is behind must start over.\n", r.CompactTo, r.Revision)
	}
	fmt.Fprintf(w, "- Defragment %s. A member answers nothing during its turn.\n", strings.Join(order, ", then "))
	if r.NoSpace {
		fmt.Fprintln(w, "- Disarm the NOSPACE alarm, if every file is then under its quota.")
	}
}

func (f *reclaimFlags) confirm(cmd *cobra.Command) error {
	if f.yes {
		return nil
	}
	fmt.Fprint(cmd.ErrOrStderr(), "\nGo ahead? [y/N] ")
	// Ctrl-C only ends the context, which a read from the terminal does not notice.
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no input is no consent
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was changed: answer y, or give --yes")
}

func (r *reclaimed) carryOut(ctx context.Context, w io.Writer, etcd *database.Reclaimer) error {
	fmt.Fprintln(w)
	// With nothing new to compact, this still waits for an earlier compaction to end.
	if r.CompactTo > 0 {
		if err := etcd.Compact(ctx, r.CompactTo); err != nil {
			return err
		}
	}
	if r.CompactTo > etcd.Compacted {
		fmt.Fprintf(w, "Compacted to revision %d.\n", r.CompactTo)
	}
	if err := etcd.Defragment(ctx, func(before, after database.File) {
		fmt.Fprintf(w, "Defragmented %s from %s to %s.\n", printable(after.Member), size(before.Bytes), size(after.Bytes))
	}); err != nil {
		return err
	}
	r.After, r.NoSpace = etcd.Files(), r.NoSpace || etcd.NoSpace()
	if _, over := r.fullest(); over || !etcd.NoSpace() {
		return nil
	}
	if err := etcd.Disarm(ctx); err != nil {
		return err
	}
	r.Disarmed = true
	fmt.Fprintln(w, "Disarmed the NOSPACE alarm. etcd takes writes again.")
	return nil
}

// fullest returns the fullest defragmented file if that is still nearly full,
// and whether it is over its quota.
func (r *reclaimed) fullest() (full *database.File, over bool) {
	most := stillFull
	for _, file := range r.After {
		quota := file.QuotaBytes
		if quota == 0 && r.NoSpace {
			// The alarm shows that the quota is about what the largest file was.
			quota = slices.MaxFunc(r.Before, func(a, b database.File) int { return cmp.Compare(a.Bytes, b.Bytes) }).Bytes
		}
		if part := share(file.Bytes, quota); quota > 0 && !file.Learner && part >= most {
			full, most, over = &file, part, file.QuotaBytes > 0 && part >= 1
		}
	}
	return full, over
}

func (f *reclaimFlags) writeStillFull(w io.Writer, file database.File, over bool) {
	what, verdict := "Live data alone", "nearly fills the quota, so the alarm may soon be raised"
	if f.keep > 0 {
		what = "Live data, with the history that --keep spares,"
	}
	if over {
		verdict = "exceeds the quota"
	}
	of := ifAny(file.QuotaBytes, func(n int64) string { return " of " + size(n) })
	fmt.Fprintf(w, "\n%s %s: %s still has %s%s.\n\n", what, verdict, printable(file.Member), size(file.Bytes), of)
}

func printable(text string) string { return keyspace.Escape([]byte(text)) }
