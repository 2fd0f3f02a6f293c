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
	save := func() (bytes int64) {
		before := sizeOf(s.path)
		state = accounting.State{Index: ledger.Index().Clone(), Revision: ledger.Revision(), History: ledger.History()}
		must(t, s.Save(state, clusterID))
		return sizeOf(s.path) - before
	}
	write(40_000)
	if bytes := save(); bytes < blockBytes {
		t.Fatalf("the history fits in %d bytes, so the next check proves nothing", bytes)
	}
	write(10)
	if bytes := save(); bytes <= 0 || bytes > 1000 || s.freshLength == s.saved.head.Length {
		t.Errorf("ten events took %d bytes", bytes)
	}
	if bytes := save(); bytes != 0 {
		t.Errorf("no event took %d bytes", bytes)
	}
	ledger.Compact(39_000)
	save()
	write(10)
	save()
	s.Close()
	wantLoad(t, dir, state)
}
