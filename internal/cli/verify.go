package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// verifyAttempts allows for a compaction or a change of rules during the scan.
const verifyAttempts = 3

var errRulesChanged = errors.New("the proxy's rules changed while they were being read")

type verification struct {
	Revision int64   `json:"revision"`
	Groups   int     `json:"groups"`
	Keys     int64   `json:"keys"`
	Drift    []drift `json:"drift"`
}

type drift struct {
	Name  string     `json:"name"` // a group, "(total)" or "(ungrouped)"
	Proxy api.Amount `json:"proxy"`
	Scan  api.Amount `json:"scan"`
}

func init() { register(newVerifyCommand) }

func newVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Compare a running proxy's figures with a fresh scan",
		Long: `Read a proxy's usage and rules, scan etcd at the same revision, and compare every
group. Writes may go on meanwhile. Any difference gives exit status 1.`,
		Args: arguments(0, 0),
	}
	admin, etcd, format := addAdminFlags(cmd), addEtcdFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := admin.client()
		if err != nil {
			return err
		}
		cluster, err := etcd.connect(cmd)
		if err != nil {
			return err
		}
		defer cluster.Close()
		var result verification
		for range verifyAttempts {
			result, err = verify(cmd, client, cluster.Own())
			if !errors.Is(err, errRulesChanged) && !etcderr.Is(err, rpctypes.ErrCompacted) {
				break
			}
		}
		if etcderr.Is(err, rpctypes.ErrFutureRev) {
			return errors.New("the proxy is at a revision that this etcd has not reached: do both name the same cluster?")
		}
		if err != nil {
			return err
		}
		if err := show(format, result, writeVerification); err != nil {
			return err
		}
		if n := len(result.Drift); n > 0 {
			return fmt.Errorf("drift at revision %d: the proxy and the scan differ in %s", result.Revision, plural(n, "figure"))
		}
		return nil
	}
	return cmd
}

func verify(cmd *cobra.Command, client *api.Client, conn grpc.ClientConnInterface) (verification, error) {
	before, err := readGrouping(cmd, client)
	if err != nil {
		return verification{}, err
	}
	usage, err := client.Usage(cmd.Context(), "", true)
	if err != nil {
		return verification{}, err
	}
	rules, err := readGrouping(cmd, client)
	if err != nil {
		return verification{}, err
	}
	if !rules.SameGroups(before) {
		return verification{}, errRulesChanged
	}
	draw, erase := newProgress(cmd.ErrOrStderr(), "keys")
	defer erase()
	index, revision, err := follower.Scan(cmd.Context(), conn, follower.ScanOptions{Revision: usage.Revision, Progress: draw})
	if err != nil {
		return verification{}, err
	}
	return compareUsage(usage, accounting.NewLedger(rules, index, revision)), nil
}

func readGrouping(cmd *cobra.Command, client *api.Client) (*keyspace.Rules, error) {
	rules, err := client.Rules(cmd.Context())
	if err != nil {
		return nil, err
	}
	return rules.Grouping()
}

func compareUsage(proxy api.Usage, scan *accounting.Ledger) verification {
	total, ungrouped := scan.Totals()
	// No rule's name has a parenthesis, so these cannot collide with a group.
	figures := map[string]drift{
		"(total)":     {Proxy: proxy.Total, Scan: api.Amount(total)},
		"(ungrouped)": {Proxy: proxy.Ungrouped, Scan: api.Amount(ungrouped)},
	}
	for _, g := range proxy.Groups {
		figures[g.Name] = drift{Proxy: g.Amount}
	}
	for name, usage := range scan.Groups() {
		figures[name] = drift{Proxy: figures[name].Proxy, Scan: api.Amount(usage)}
	}
	result := verification{Revision: proxy.Revision, Groups: scan.GroupCount(), Keys: total.Keys, Drift: []drift{}}
	for _, name := range slices.Sorted(maps.Keys(figures)) {
		if d := figures[name]; d.Proxy != d.Scan {
			d.Name = name
			result.Drift = append(result.Drift, d)
		}
	}
	return result
}

func writeVerification(w io.Writer, v verification) {
	if len(v.Drift) == 0 {
		fmt.Fprintf(w, "No drift: %s and %s match at revision %d.\n", plural(v.Groups, "group"), plural(v.Keys, "key"), v.Revision)
		return
	}
	t := newTable("GROUP", ">PROXY BYTES", ">SCAN BYTES", ">PROXY KEYS", ">SCAN KEYS")
	for _, d := range v.Drift {
		t.add(d.Name, number(d.Proxy.Bytes), number(d.Scan.Bytes), number(d.Proxy.Keys), number(d.Scan.Keys))
	}
	t.write(w)
}
