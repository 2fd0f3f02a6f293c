package checkpoint

import (
	"fmt"
	"maps"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestSavesOnlyTheLabelsThatChanged(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir)
	state := accounting.State{Index: accounting.NewIndex(), Revision: 1, Labels: keyspace.Labels{}}
	for n := range 5000 {
		state.Labels[fmt.Sprint("namespace-", n)] = map[string]string{"example.com/team": fmt.Sprint("team-", n%100), "plan": ""}
	}
	must(t, s.Save(state, clusterID))
	whole := sizeOf(s.path)

	state.Labels = maps.Clone(state.Labels)
	state.Labels["namespace-1"] = map[string]string{"plan": "large"}
	delete(state.Labels, "namespace-2")
	if more := appended(t, s, state) + appended(t, s, state); whole < blockBytes || more == 0 || more > 100 {
		t.Errorf("all labels took %d bytes, and two changes %d", whole, more)
	}
	s.Close()
	wantLoad(t, dir, state)
}
