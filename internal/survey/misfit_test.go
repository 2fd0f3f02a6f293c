package survey

import (
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestMisfits(t *testing.T) {
	const (
		hosted = "/c1/registry/minions/n /c1/registry/pods/a/b /c2/registry/namespaces/kube-system /bootstrap/x"
		plain  = "/registry/pods/a/b /registry/namespaces/kube-system /registry/configmaps/core/secrets"
		kcp    = "/registry/core/configmaps/w/a/b"
	)
	for _, c := range []struct{ keys, selects, want string }{
		{hosted, `kubernetes: {prefix: "/{cluster}"}`, `prefix: "/{cluster}/registry".`},
		{hosted, `kubernetes: {}`, `selects nothing. They would fit prefix: "/c1/registry".`},
		{hosted, `kubernetes: {prefix: "/{cluster}/registry"}`, ""},
		{hosted, `kubernetes: {prefix: /c1/registry}`, ""},
		{hosted + " /c3/pods/a/b", `kubernetes: {prefix: "/{cluster}"}, except: ["/*/registry/"]`, ""},
		{plain, `kubernetes: {}`, ""},
		{plain, `kubernetes: {prefix: /registry/pods}`, `prefix: "/registry".`},
		{plain, `kubernetes: {layout: kcp}`, `prefix: "/registry" with no layout.`},
		{plain + " /other/pods/a/b", `kubernetes: {prefix: /other}`, ""},
		{plain + " /registry/c2/namespaces/kube-system", `kubernetes: {prefix: /registry/c2}`, ""},
		{kcp, `kubernetes: {}`, `prefix: "/registry" with layout: kcp.`},
		{kcp, `kubernetes: {layout: kcp}`, ""},
		{"/t/a", `kubernetes: {}`, ""},
		{"/vol1\xfdA", `prefixes: ["/{volume}\xfd"]`, `prefixes: ["/{volume}{%FD}"].`},
		{"/vol1\xfdA /vol1ý", `prefixes: ["/{volume}\xfd"]`, ""},
		{"/t/a", `prefixes: [/café/]`, ""},
	} {
		cfg, err := config.Parse([]byte("quotas: [{name: r, " + c.selects + "}]"))
		if err != nil {
			t.Fatal(err)
		}
		rules, err := keyspace.Compile(cfg.Rules())
		if err != nil {
			t.Fatal(err)
		}
		sizes := map[string]int64{}
		for key := range strings.FieldsSeq(c.keys) {
			sizes[key] = 100
		}
		got := Misfits(rules, indexOf(sizes))
		if len(got) != min(len(c.want), 1) || !strings.HasSuffix(strings.Join(got, ""), c.want) || !CanMisfit(rules) {
			t.Errorf("%s over %q: got %q, want %q", c.selects, c.keys, got, c.want)
		}
	}
}
