package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/database"
	"github.com/quotaproxy/quotaproxy/internal/database/plan"
)

func writeFiles(w io.Writer, files []memberFile) {
	t := newTable("MEMBER", "ENDPOINT", ">FILE", ">IN USE", ">QUOTA", "")
	for _, f := range files {
		var notes []string
		if f.Leader {
			notes = append(notes, "leader")
		}
		if f.Learner {
			notes = append(notes, "learner, which cannot be defragmented")
		}
		if f.Problem != "" {
			notes = append(notes, printable(f.Problem))
		}
		t.add(printable(f.Member), printable(f.Endpoint), ifAny(f.Bytes, size), ifAny(f.InUseBytes, size), ifAny(f.QuotaBytes, size), strings.Join(notes, "; "))
	}
	t.write(w)
}

// writePlan names what will be left out too. defragment is the planner's word on that part.
func writePlan(w io.Writer, etcd plan.Etcd, goal plan.Goal, defragment plan.Step) {
	fmt.Fprintln(w, "\nThe plan, which deletes no key:")
	switch oldest := max(etcd.Compacted, 1); {
	case goal.UpTo > oldest:
		fmt.Fprintf(w, "- Compact to revision %d of %d. Older revisions are lost, and a watch that is behind must start over.\n", goal.UpTo, etcd.Revision)
	case etcd.Revision > oldest:
		fmt.Fprintf(w, "- Do not compact: %s spares all the history, which is %s.\n", goal.Keep, plural(etcd.Revision-oldest, "revision"))
	default:
		fmt.Fprintln(w, "- Do not compact: there is no history.")
	}
	if defragment.Action == plan.Defragment {
		var order []string
		for _, m := range etcd.Voters() {
			order = append(order, m.Printable())
		}
		fmt.Fprintf(w, "- Defragment %s. A member answers nothing during its turn.\n", strings.Join(order, ", then "))
	} else {
		fmt.Fprintf(w, "- Do not defragment: %s.\n", defragment.Detail)
	}
	if etcd.NoSpace {
		fmt.Fprintln(w, "- Disarm the NOSPACE alarm, if every file then has room.")
	}
}

// writeEstimate says what compacting and defragmenting would leave of the largest file.
func writeEstimate(cmd *cobra.Command, w io.Writer, conn grpc.ClientConnInterface, etcd plan.Etcd, goal plan.Goal) (left int64, err error) {
	var largest plan.Member
	for _, m := range etcd.Voters() {
		if m.Size > largest.Size {
			largest = m
		}
	}
	if left = largest.InUse; goal.UpTo > max(etcd.Compacted, 1) {
		draw, erase := newProgress(cmd.ErrOrStderr(), "keys")
		estimate, err := database.Estimate(cmd.Context(), conn, goal.UpTo, etcd.Revision, draw)
		if erase(); err != nil {
			return 0, fmt.Errorf("cannot estimate what would be freed: %w", err)
		}
		left = min(left, estimate)
	}
	fmt.Fprintf(w, "\nCompacted and defragmented, the file of %s would go from %s to about %s, which frees %s.\n",
		largest.Printable(), size(largest.Size), size(left), size(largest.Size-left))
	if largest.Quota > 0 && share(left, largest.Quota) >= goal.TightAt {
		remedy := "delete keys first"
		if goal.Keep != "" {
			remedy = "lower --keep, or " + remedy
		}
		fmt.Fprintf(w, "etcd would still be tight: %s.\n", remedy)
	}
	return left, nil
}

// writeReclaim is the part of usage on automatic reclaiming.
func writeReclaim(w io.Writer, r *api.Reclaim) {
	state := r.Detail
	if r.Blocked {
		state = "BLOCKED: " + state
	}
	fmt.Fprintf(w, "Reclaim:        automatic, keeping %s; %s\n", roughly(r.KeepSeconds), state)
	for _, action := range slices.Backward(r.Actions) {
		fmt.Fprintf(w, "                %s ago: %s\n", roughly(action.SecondsAgo), action.Detail)
	}
}
