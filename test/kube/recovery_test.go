//go:build e2e

package kube

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/test/harness"
)

// TestRecovery follows docs/kubernetes.md and docs/runbook.md through a namespace that
// has spent its whole reserve: turning on encryption, and then removing objects that
// it hides.
func TestRecovery(t *testing.T) {
	t.Parallel()
	encryption := filepath.Join(t.TempDir(), "encryption.yaml")
	setProviders := func(providers string) {
		t.Helper()
		text := `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [configmaps], providers: [` + providers + `]}]`
		if err := os.WriteFile(encryption, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	setProviders("{identity: {}}")
	c := startCluster(t, Options{Flags: []string{"--encryption-provider-config=" + encryption, "--feature-gates=CBORServingAndStorage=true"}})
	n := c.namespace(t, "full")
	quota := func(args ...string) {
		t.Helper()
		harness.Quotaproxy(t, append([]string{"quota", "--endpoints", c.etcd.URL}, args...)...).OK()
	}
	spendReserve := func(lease string) {
		t.Helper()
		(&padding{n: n, object: "leases/" + lease}).exhaust(12000, 1000, 100, 10, 1)
	}

	n.setLimit("hard", limit)
	const hold = "finalizers: [example.com/hold]"
	n.create("widgets", `{apiVersion: example.com/v1, kind: Widget, metadata: {name: held, `+hold+`}}`)
	for _, name := range []string{"first", "second"} {
		n.create("configmaps", `metadata: {name: `+name+`, `+hold+`}`)
		n.create("leases", `metadata: {name: `+name+`}`)
	}
	n.fill(limit)
	spendReserve("first")

	n.wantStored("example.com/widgets", "held", "\xd9\xd9\xf7")
	n.delete("widgets/held") // passes only if the proxy reads the mark in CBOR

	setProviders(`{aescbc: {keys: [{name: first, secret: ` + base64.StdEncoding.EncodeToString([]byte(digest[:32])) + `}]}}, {identity: {}}`)
	c.StopAPIServer()
	c.StartAPIServer()
	all, err := n.Kubectl("", "get", "configmaps", "--namespace", n.name, "-o", "json")
	n.must(err)
	const rewrite = "replace --validate=false -f -"
	n.kubectl(all, rewrite, false, refusal)
	quota("mode", "warn", "--for", "1h")
	n.awaitMode("warn")
	n.kubectl(all, rewrite, true)
	n.wantStored("configmaps", "first", "k8s:enc:")
	quota("mode", "configured")
	n.awaitMode("hard")
	n.refusesNewObjects()

	floor := n.usage().Bytes
	spendReserve("second")
	if got := n.usage(); got.Bytes != floor+reserve || got.ReserveUsed != reserve {
		t.Errorf("from a new floor of %d, the namespace reached %+v", floor, got)
	}
	// With a new finalizer the object surely outgrows its last block of ciphertext.
	n.kubectl("", "delete configmap first --cascade=foreground --wait=false", false, refusal, "reserve is spent")

	quota("set", "namespaces/full", "--mode", "warn", "--for", "10m")
	n.awaitMode("warn")
	n.kubectl("", "delete configmap first --cascade=foreground --wait=false", true)
	quota("delete", "namespaces/full", "--temporary")
	n.awaitMode("hard")

	if out := harness.Etcdctl(t, c.proxy.URL, "del", "/registry/configmaps/full/second").OK(); strings.TrimSpace(out) != "1" {
		t.Errorf("etcdctl del printed %q", out)
	}
	n.awaitGone(n.path("configmaps/second"))
}

func (n *namespace) awaitMode(want string) {
	n.t.Helper()
	n.await(want+" mode", func() error {
		if got := n.usage(); got.Mode != want {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
}

// wantStored checks how an object's value starts in etcd.
func (n *namespace) wantStored(resource, name, start string) {
	n.t.Helper()
	key := "/registry/" + resource + "/" + n.name + "/" + name
	stored, err := n.etcd.Client.Get(n.t.Context(), key)
	n.must(err)
	if len(stored.Kvs) == 0 || !bytes.HasPrefix(stored.Kvs[0].Value, []byte(start)) {
		n.t.Fatalf("the value of %s does not start with %q", key, start)
	}
}
