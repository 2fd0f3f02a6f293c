package enforce

import (
	"fmt"
	"sync"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestLabelsRaceWithWritesRulesAndScans(t *testing.T) {
	teams := keyspace.Rule{Name: "teams", Kubernetes: &keyspace.Kubernetes{Per: keyspace.PerLabel, Label: "team"}, Settings: hard(1 << 20)}
	rules := []*keyspace.Rules{compile(t, teams), compile(t, teams, keyspace.Rule{Name: "all", Prefixes: []string{"/"}})}
	inWorld(t, Options{Rules: rules[0]}, func(w *world) {
		const rounds = 100
		var wg sync.WaitGroup
		for _, step := range []func(i int){
			func(i int) { w.commit(sized(fmt.Sprintf("/registry/pods/n%d/p%d", i%2, i), 100)) },
			func(i int) { w.e.SetRules(rules[i%2], nil, false) },
			func(int) { w.rescan() },
			func(i int) {
				w.e.SetCluster(keyspace.Labels{"n0": {"team": fmt.Sprint(i)}, "n1": {"team": fmt.Sprint(i | 1)}}, nil)
			},
		} {
			wg.Go(func() {
				for i := range rounds {
					step(i)
				}
			})
		}
		wg.Wait()
		w.e.SetCluster(keyspace.Labels{"n0": {"team": "x"}, "n1": {"team": "x"}}, nil)
		for _, g := range w.e.Usage().Groups {
			want := map[bool]accounting.Usage{true: {Bytes: 100 * rounds, Keys: rounds}}[g.Name == "teams/x" || g.Name == "all"]
			if g.Usage != want {
				t.Errorf("%s holds %+v, want %+v", g.Name, g.Usage, want)
			}
		}
		if parts := w.e.Namespaces("teams/x"); len(parts) != 2 || parts[0].Keys != rounds/2 || parts[1].Keys != rounds/2 {
			t.Errorf("the team is split into %+v", parts)
		}
	})
}
