package cli

import (
	"cmp"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/survey"
)

const listedHolders = 10

// holder is a group or a prefix, with its live data.
type holder struct {
	Name string `json:"name"`
	api.Amount
}

// largestHolders scans etcd for the groups that take most of its file. With no
// rules, it goes by Kubernetes namespaces and resources, or else by prefixes.
func largestHolders(cmd *cobra.Command, conn grpc.ClientConnInterface, rules *keyspace.Rules) ([]holder, error) {
	draw, erase := newProgress(cmd.ErrOrStderr(), "keys")
	defer erase()
	index, revision, err := follower.Scan(cmd.Context(), conn, follower.ScanOptions{Progress: draw})
	if err == nil && rules == nil {
		rules, err = keyspace.Compile(survey.KubernetesRules(index))
	}
	if err != nil {
		return nil, err
	}
	var holders []holder
	if len(rules.List()) > 0 {
		for name, held := range accounting.NewLedger(rules, index, revision).Holdings() {
			holders = append(holders, holder{name, api.Amount(held.Usage)})
		}
	} else {
		for _, top := range survey.Tree(index, nil, 2, listedHolders).Children {
			nodes := []*survey.Node{top}
			if top.Prefixes > 0 {
				nodes = top.Children
			}
			for _, node := range nodes {
				holders = append(holders, holder{keyspace.Escape(node.Path), api.Amount(node.Usage)})
			}
		}
	}
	// Many small keys take far more of the file than their bytes.
	weight := func(h holder) int64 { return h.Keys * accounting.Footprint(h.Bytes/max(h.Keys, 1)) }
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Or(cmp.Compare(weight(b), weight(a)), cmp.Compare(a.Name, b.Name)) })
	return holders[:min(len(holders), listedHolders)], nil
}

func writeHolders(w io.Writer, holders []holder) {
	t := newTable("LARGEST", ">SIZE", ">KEYS")
	for _, h := range holders {
		t.add(h.Name, size(h.Bytes), number(h.Keys))
	}
	t.write(w)
}
