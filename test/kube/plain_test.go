//go:build e2e

package kube

import (
	"fmt"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestPodsAreDeletedInAFullGroupOfAPlainRule(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		prefix string
		Options
	}{
		"pods":             {"/registry/pods/{ns}/", Options{}},
		"a hosted cluster": {"/{cluster}/", Options{Prefix: "/c1/registry", Encrypt: true}},
	} {
		t.Run(name, func(t *testing.T) {
			const limit, pods = 1024 * kib, "/api/v1/namespaces/default/pods"
			etcd := harness.StartEtcd(t)
			p := harness.StartProxy(t, fmt.Sprintf("quotas: [{name: plain, prefixes: %q, mode: hard, max_bytes: %d}]", test.prefix, limit), etcd.URL)
			p.WaitReady()
			test.EtcdURL = p.URL
			c := Start(t, test.Options)
			etcdtest.Eventually(t, "a service account", func() error {
				return c.Create("/api/v1/namespaces/default/serviceaccounts", `metadata: {name: default}`)
			})
			if err := c.Create(pods, `{metadata: {name: web}, spec: {`+podSpec+`}}`); err != nil {
				t.Fatal(err)
			}

			// Fill the group with pods, until they have spent their share of the reserve too.
			created := 0
			for _, size := range []int{200 * kib, 30 * kib, 0} {
				var err error
				for err == nil && created < 200 {
					created++
					err = c.Create(pods, fmt.Sprintf(`{metadata: {name: p%d, annotations: {a: "%s"}}, spec: {%s}}`, created, strings.Repeat("x", size), podSpec))
				}
				if !isRefusal(err) {
					t.Fatalf("filling the group: %v", err)
				}
			}
			for _, query := range []string{"", "?gracePeriodSeconds=0"} {
				if err := c.Delete(pods + "/web" + query); err != nil {
					t.Fatalf("deleting a pod in the full group: %v", err)
				}
			}
			if _, err := c.Get(pods + "/web"); err == nil {
				t.Error("the pod is still there")
			}
			c.StopAPIServer() // it writes as it starts, and exits if it cannot
			c.StartAPIServer()
		})
	}
}
