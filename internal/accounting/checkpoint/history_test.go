package checkpoint

import (
	"fmt"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestHistoryIsAppendedUntilItIsCompacted(t *testing.T) {
	rules, err := keyspace.Compile([]keyspace.Rule{{Name: "t", Prefixes: []string{"/{t}/"}}})
	must(t, err)
	ledger := accounting.NewLedger(rules, accounting.NewIndex(), 1)
	write := func(n int) {
		for range n {
			revision := ledger.Revision() + 1
			key := fmt.Appendf(nil, "/%d/k", revision%7)
			ledger.Apply(accounting.Change{Key: key, Entry: accounting.Entry{Size: 100, ModRevision: revision}, Deleted: revision%5 == 0})
			ledger.Reach(revision)
		}
	}
	dir := t.TempDir()
	s, _ := open(t, dir)
	var state accounting.State
	save := func() (blocks uint32) {
		var before uint32
		if s.current != nil {
			before = s.current.head.Blocks
		}
		state = accounting.State{Index: ledger.Index().Clone(), Revision: ledger.Revision(), History: ledger.History()}
		must(t, s.Save(state, clusterID))
		return s.current.head.Blocks - before
	}
	write(40_000)
	if blocks := save(); blocks < 2 {
		t.Fatalf("the history fits in %d block, so the next check proves nothing", blocks)
	}
	write(10)
	if blocks := save(); blocks != 1 {
		t.Errorf("ten events took %d blocks", blocks)
	}
	if blocks := save(); blocks != 0 {
		t.Errorf("no event took %d blocks", blocks)
	}
	ledger.Compact(39_000)
	save()
	write(10)
	save()
	must(t, s.Close())
	wantLoad(t, dir, state)
}
