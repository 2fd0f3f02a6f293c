//go:build e2e

package deploy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/kube"
)

func kubectl(t *testing.T, plane *kube.ControlPlane, stdin, command string) string {
	t.Helper()
	out, err := plane.Kubectl(stdin, strings.Fields(command)...)
	must(t, err)
	return out
}

const (
	dryRun = "create --dry-run=server --validate=strict --warnings-as-errors -f -"
	create = "create --validate=false -f -"
)

func configMap(name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: team-a}, data: {a: %s}}", name, strings.Repeat("x", 40<<10))
}

// checkResourceQuota shows that the proxy's rights let it read a limit and
// write usage back, and little else. It leaves team-a with 40 KiB of 50 used.
func checkResourceQuota(t *testing.T, plane *kube.ControlPlane, p *pod, user string) {
	t.Helper()
	kubectl(t, plane, "", "create namespace team-a")
	kubectl(t, plane, configMap("first"), create)
	etcdtest.Eventually(t, "the watch of ResourceQuotas", func() error {
		if connected, _ := p.Metric("quotaproxy_apiserver_connected", nil); connected != 1 {
			return fmt.Errorf("the metric is %v", connected)
		}
		return nil
	})
	kubectl(t, plane, "", "create quota storage -n team-a --hard=quotaproxy.io/etcd-bytes=50Ki")
	etcdtest.Eventually(t, "the limit and the status", func() error {
		if group := p.Usage().Group("namespaces/team-a"); group.MaxBytes == nil || *group.MaxBytes != 50<<10 {
			return fmt.Errorf("the group is %+v", group)
		}
		status, err := plane.Get("/api/v1/namespaces/team-a/resourcequotas/storage")
		if err == nil && !strings.Contains(string(status), `"used":{"quotaproxy.io/etcd-bytes":"4`) {
			return fmt.Errorf("the ResourceQuota is %s", status)
		}
		return err
	})
	for _, action := range []string{"list secrets", "patch resourcequotas", "delete resourcequotas", "patch namespaces", "list events"} {
		if out, _ := plane.Kubectl("", strings.Fields("auth can-i -A --as "+user+" "+action)...); strings.TrimSpace(out) != "no" {
			t.Errorf("may %s %s? %s", user, action, out)
		}
	}
}

// awaitVerdict waits until the webhook has its say on a write that does not fit.
func awaitVerdict(t *testing.T, plane *kube.ControlPlane, want string) {
	t.Helper()
	etcdtest.Eventually(t, "the webhook", func() error {
		if out, _ := plane.Kubectl(configMap("unsaved"), strings.Fields(create+" --dry-run=server")...); !strings.Contains(out, want) {
			return fmt.Errorf("kubectl prints %q, without %q", out, want)
		}
		return nil
	})
}
