//go:build e2e

package kube

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// TestKubectl shows what the people who use the cluster see.
func TestKubectl(t *testing.T) {
	t.Parallel()
	c := startCluster(t, Options{})
	c.StartControllers()
	c.startReplica(t)
	together(t, map[string]func(*testing.T, string){
		"refusal":        func(t *testing.T, name string) { testRefusal(c.namespace(t, name)) },
		"webhook":        func(t *testing.T, name string) { testWebhook(c.namespace(t, name)) },
		"resource-quota": func(t *testing.T, name string) { testResourceQuota(c.namespace(t, name)) },
		"keys":           func(t *testing.T, name string) { testKeyLimit(c.namespace(t, name)) },
		"status": func(t *testing.T, name string) {
			testStatusSettles(c.namespace(t, name), c.namespace(t, name+"-witness"))
		},
	})
	t.Run("consistent lists come from the watch cache", func(t *testing.T) { testConsistentLists(c.namespace(t, "lists")) })
}

// kubectl checks that the command succeeds or fails as told, and prints every part of want.
func (n *namespace) kubectl(stdin, command string, succeeds bool, want ...string) string {
	n.t.Helper()
	out, err := n.Kubectl(stdin, append(strings.Fields(command), "--namespace", n.name)...)
	if (err == nil) != succeeds {
		n.t.Fatalf("kubectl %s: %v\n%s", command, err, out)
	}
	for _, text := range want {
		if !strings.Contains(out, text) {
			n.t.Errorf("kubectl %s does not print %q", command, text)
		}
	}
	n.t.Logf("$ kubectl %s\n%s", command, out)
	return out
}

const createFromStdin = "create --validate=false -f -"

func testRefusal(n *namespace) {
	n.setLimit("hard", 100*kib)
	n.kubectl(bulky("configmaps", "first", 40*kib), createFromStdin, true)
	n.kubectl(bulky("secrets", "second", 55*kib), createFromStdin, true)
	if top, err := n.proxy.Get("/api/v1/top?consistent=true&group=namespaces/refusal"); err != nil || !strings.Contains(top, `"address":"127.0.0.1","manager":"kubectl-create"`) {
		n.t.Errorf("top does not name the field manager: %s, %v", top, err)
	}
	next := bulky("configmaps", "third", 10*kib)
	n.kubectl(next, createFromStdin, false, refusal, "namespaces/refusal", "100KiB", "secrets")
	if err := n.Create(n.path("configmaps"), next); statusCode(err) != http.StatusInternalServerError {
		n.t.Errorf("the documented status of a refusal is 500, not %d", statusCode(err))
	}
	n.kubectl(bulky("configmaps", "first", 90*kib), createFromStdin, false, "already exists")
	n.namespace(n.t, "neighbour").kubectl(next, createFromStdin, true)
	n.delete("secrets/second")
	n.create("configmaps", next)
}

func testWebhook(n *namespace) {
	reviewed := func(resource, name string, size int) string {
		return strings.Replace(bulky(resource, name, size), unreviewed, "", 1)
	}
	n.setLimit("warn", 100*kib)
	if out := n.kubectl(reviewed("configmaps", "first", 60*kib), createFromStdin, true); strings.Contains(out, "Warning") {
		n.t.Error("warned below warn_at")
	}
	n.fill(85 * kib)
	n.kubectl(reviewed("configmaps", "over", 50*kib), createFromStdin, true, "Warning: quotaproxy: namespaces/webhook uses 85", "of 100KiB", "not enforced")
	n.delete("configmaps/over")

	n.setLimit("hard", 100*kib)
	for _, resource := range []string{"configmaps", "secrets", "widgets"} {
		n.kubectl(reviewed(resource, "large", 16*kib), createFromStdin, false, "(Forbidden)", refusal, "namespaces/webhook")
	}
	n.kubectl(reviewed("configmaps", "large", 16*kib), createFromStdin+" --dry-run=server", false, "(Forbidden)", refusal)
	if got := n.usage().Rejected; got != 3 {
		n.t.Errorf("three denials and a dry run count as %d refusals", got)
	}
	n.kubectl(reviewed("configmaps", "first", 160*kib), createFromStdin, false, "already exists")
	n.kubectl(reviewed("configmaps", "first", 160*kib), "replace --validate=false -f -", false, "(Forbidden)", refusal)
	// In the review this Secret is base64, and larger than the 15 KiB that are left.
	n.kubectl(reviewed("secrets", "snug", 14*kib), createFromStdin, true, "Warning: quotaproxy: namespaces/webhook uses 85", "are refused")

	n.fill(100 * kib)
	n.kubectl(strings.Replace(reviewed("configmaps", "x-", kib), "name:", "generateName:", 1), createFromStdin, false, "(Forbidden)")
	n.create("serviceaccounts/default/token", `spec: {}`)
	n.kubectl("", "delete configmap first", true)
}

func (n *namespace) awaitLimits(bytes, keys int64) {
	n.t.Helper()
	n.await("the limits", func() error {
		if got := n.usage(); got.MaxBytes != bytes || got.MaxKeys != keys || got.Mode != "hard" {
			return fmt.Errorf("%+v, want %d bytes and %d keys", got, bytes, keys)
		}
		return nil
	})
}

// awaitStatusUsed waits until a ResourceQuota shows its namespace's usage.
func (n *namespace) awaitStatusUsed(name string) {
	n.t.Helper()
	n.await("usage in the ResourceQuota", func() error {
		status, usage := read[corev1.ResourceQuota](n, "resourcequotas/"+name).Status, n.usage()
		shown := status.Used["quotaproxy.io/etcd-bytes"]
		if off := shown.Value() - usage.Bytes; len(status.Hard) == 0 || off < -kib || off > 2*kib || shown.Format != resource.BinarySI {
			return fmt.Errorf("it shows %s, and usage is %d", &shown, usage.Bytes)
		}
		return nil
	})
}

func testResourceQuota(n *namespace) {
	n.create("configmaps", bulky("configmaps", "first", 40*kib))
	n.kubectl("", "create quota storage --hard=quotaproxy.io/etcd-bytes=50Ki,quotaproxy.io/etcd-keys=20,configmaps=9", true)
	n.awaitLimits(50*kib, 20)
	n.kubectl(bulky("configmaps", "second", 20*kib), createFromStdin, false, refusal, "50KiB")
	n.awaitStatusUsed("storage")
	described := n.kubectl("", "describe quota storage", true)
	if !regexp.MustCompile(`etcd-bytes +4\dKi +50Ki\s+quotaproxy.io/etcd-keys +[23] +20`).MatchString(described) {
		n.t.Error("kubectl describe quota does not show usage beside the limits")
	}

	n.create("resourcequotas", `{metadata: {name: generous}, spec: {hard: {quotaproxy.io/etcd-bytes: 1Ti, quotaproxy.io/etcd-keys: "15"}}}`)
	n.awaitLimits(50*kib, 15)
	n.delete("resourcequotas/storage")
	n.awaitLimits(quotaCap, 15)
	n.create("configmaps", bulky("configmaps", "second", 20*kib))
	n.patch("resourcequotas/generous", `spec: {hard: {quotaproxy.io/etcd-bytes: "1e30", quotaproxy.io/etcd-keys: "16"}}`)
	n.awaitLimits(ruleLimit, 16)
	n.await("the unusable figure to be logged", func() error {
		if !regexp.MustCompile(`unusable ResourceQuota figure.*resource-quota/generous`).MatchString(n.proxy.Logs()) {
			return errors.New("no such line")
		}
		return nil
	})
	n.delete("resourcequotas/generous")
	n.awaitLimits(ruleLimit, 0)
}

func testKeyLimit(n *namespace) {
	const keys = 10
	n.create("resourcequotas", fmt.Sprintf(`{metadata: {name: storage}, spec: {hard: {quotaproxy.io/etcd-keys: "%d"}}}`, keys))
	n.awaitLimits(ruleLimit, keys)
	for i := range keys - n.usage().Keys {
		n.create("configmaps", bulky("configmaps", fmt.Sprint("c", i), 1))
	}
	n.kubectl(bulky("configmaps", "extra", 1), createFromStdin, false, refusal, "10 keys", "configmaps")
	n.create("pods", `{metadata: {name: tenth-on-top}, spec: {`+podSpec+`}}`)
	n.wantRefusal("a pod past the reserve of keys", n.Create(n.path("pods"), `{metadata: {name: extra}, spec: {`+podSpec+`}}`))
	n.must((&padding{n: n, object: "configmaps/c0"}).grow(100 * kib))
}

// testStatusSettles runs with two replicas writing the status.
func testStatusSettles(n, witness *namespace) {
	show := func(n *namespace, configMaps ...string) {
		n.create("resourcequotas", `{metadata: {name: storage}, spec: {hard: {quotaproxy.io/etcd-bytes: 2Mi}}}`)
		n.awaitStatusUsed("storage")
		for _, name := range configMaps {
			n.create("configmaps", bulky("configmaps", name, 500*kib))
			changed := time.Now()
			n.awaitStatusUsed("storage")
			n.t.Logf("new usage showed after %s", time.Since(changed).Round(time.Millisecond))
		}
	}
	show(n, "first")
	version := read[metadata](n, "resourcequotas/storage").Metadata.ResourceVersion
	// One replica makes two of the witness's three writes. It pauses between them,
	// so by then its pause for n has ended too.
	show(witness, "first", "second")
	if now := read[metadata](n, "resourcequotas/storage").Metadata.ResourceVersion; now != version {
		n.t.Errorf("the status was written again, from version %s to %s", version, now)
	}
}

// The watch cache can serve a consistent list only if etcd's progress replies reach it.
func testConsistentLists(n *namespace) {
	counted := func(labels string) (total float64) {
		metrics, err := n.Get("/metrics")
		n.must(err)
		for _, match := range regexp.MustCompile(`apiserver_watch_cache_consistent_read_total\{`+labels+`\} (\S+)`).FindAllSubmatch(metrics, -1) {
			var count float64
			_, err := fmt.Sscan(string(match[1]), &count)
			n.must(err)
			total += count
		}
		return total
	}
	const served, missed = `fallback="false".*resource="podtemplates",success="true"`, `fallback="true".*`
	servedBefore, missedBefore := counted(served), counted(missed)
	const lists = 5
	for i := range lists {
		// A write to another resource leaves this one's cache behind etcd's revision.
		n.create("configmaps", bulky("configmaps", fmt.Sprint("c", i), 1))
		read[corev1.PodTemplateList](n, "podtemplates")
	}
	if served, missed := counted(served)-servedBefore, counted(missed)-missedBefore; served < lists || missed != 0 {
		n.t.Errorf("of %d lists the cache served %v, and %v fell back to etcd", lists, served, missed)
	}
}
