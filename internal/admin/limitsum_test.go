package admin

import (
	"math"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func prefixRule(name string, prefixes ...string) keyspace.Rule {
	return keyspace.Rule{Name: name, Prefixes: prefixes}
}

func TestSumLimits(t *testing.T) {
	type rules = []keyspace.Rule
	const none = keyspace.NoLimit
	tenants, all := prefixRule("t", "/t/{x}/"), prefixRule("all", "/t/")
	namespaces := keyspace.Rule{Name: "t", Kubernetes: &keyspace.Kubernetes{}}
	kinds := func(k keyspace.Kubernetes) keyspace.Rule {
		k.Per = keyspace.PerResource
		return keyspace.Rule{Name: "kinds", Kubernetes: &k}
	}
	for name, c := range map[string]struct {
		rules     rules
		limits    map[string]int64
		bytes     int64
		unlimited int
	}{
		"apart":                       {rules{tenants, prefixRule("all", "/u/")}, map[string]int64{"t/a": 10, "t/b": 20, "all": 5}, 35, 0},
		"nested":                      {rules{tenants, all}, map[string]int64{"t/a": 10, "t/b": 20, "all": 25}, 25, 0},
		"unlimited within a limit":    {rules{tenants, all}, map[string]int64{"t/a": none, "all": 25}, 25, 0},
		"limited within no limit":     {rules{tenants, all}, map[string]int64{"t/a": 10, "all": none}, 10, 1},
		"same keys, smaller binds":    {rules{all, prefixRule("t", "/t/")}, map[string]int64{"all": 5, "t": 9}, 5, 0},
		"partly outside":              {rules{prefixRule("t", "/t/{x}/", "/u/{x}/"), all}, map[string]int64{"t/a": 10, "all": 25}, 35, 0},
		"a hole in the outer rule":    {rules{tenants, {Name: "all", Prefixes: []string{"/t/"}, Except: []string{"/t/a/"}}}, map[string]int64{"t/a": 10, "all": 25}, 35, 0},
		"within each tenant":          {rules{tenants, prefixRule("logs", "/t/{x}/logs/")}, map[string]int64{"t/a": 10, "logs/a": 3}, 10, 0},
		"a range within a prefix":     {rules{all, {Name: "t", Ranges: []keyspace.Range{{Start: "/t/a", End: "/t/m"}}}}, map[string]int64{"all": 25, "t": 3}, 25, 0},
		"an open range":               {rules{all, {Name: "t", Ranges: []keyspace.Range{{Start: "/t/a", End: "\x00"}}}}, map[string]int64{"all": 25, "t": 3}, 28, 0},
		"namespaces in a cluster":     {rules{namespaces, {Name: "all", Kubernetes: &keyspace.Kubernetes{Per: keyspace.PerCluster}}}, map[string]int64{"t/a": 10, "all": 25}, 25, 0},
		"the same keys by resource":   {rules{namespaces, kinds(keyspace.Kubernetes{})}, map[string]int64{"t/a": 10, "kinds/pods": 500, "kinds/minions": 500}, 10, 0},
		"most of them by resource":    {rules{kinds(keyspace.Kubernetes{ExceptResources: []string{"leases"}}), namespaces}, map[string]int64{"t/a": 10, "kinds/pods": 500}, 10, 0},
		"limits by resource alone":    {rules{namespaces, kinds(keyspace.Kubernetes{})}, map[string]int64{"t/a": none, "kinds/pods": 500}, 500, 0},
		"cluster-scoped resources":    {rules{namespaces, kinds(keyspace.Kubernetes{Scope: keyspace.ScopeCluster})}, map[string]int64{"t/a": 10, "kinds/minions": 500}, 510, 0},
		"another cluster's resources": {rules{namespaces, kinds(keyspace.Kubernetes{Prefixes: []string{"/other"}})}, map[string]int64{"t/a": 10, "kinds/pods": 500}, 510, 0},
		"namespaces in a prefix":      {rules{namespaces, prefixRule("all", "/reg")}, map[string]int64{"t/a": 10, "all": 25}, 25, 0},
		"huge limits do not wrap":     {rules{tenants}, map[string]int64{"t/a": 1 << 62, "t/b": 1 << 62, "t/c": 1 << 62}, math.MaxInt64, 0},
		"a rule that has just gone":   {rules{tenants}, map[string]int64{"t/a": 10, "gone": 25}, 10, 0},
	} {
		var groups []api.Group
		for group, n := range c.limits {
			groups = append(groups, api.Group{Name: group, MaxBytes: api.Limit(n)})
		}
		compiled, err := keyspace.Compile(c.rules)
		if err != nil {
			t.Fatal(err)
		}
		if got := sumLimits(compiled, groups, 0); got.Bytes != c.bytes || got.UnlimitedGroups != c.unlimited {
			t.Errorf("%s: got %+v, want %d bytes and %d unlimited", name, got, c.bytes, c.unlimited)
		}
	}
}
