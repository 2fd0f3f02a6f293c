//go:build e2e

package kube

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// TestOnlyTheCauseIsHeldBack has three controllers fill one etcd, one after another.
func TestOnlyTheCauseIsHeldBack(t *testing.T) {
	t.Parallel()
	const quota = 64 << 20
	c := startCluster(t, Options{EtcdFlags: []string{fmt.Sprint("--quota-backend-bytes=", quota)}})
	tenants := make([]*namespace, 100)
	for i := range tenants {
		tenants[i] = c.namespace(t, fmt.Sprint("tenant-", i))
	}
	n := tenants[0]
	for i := 0; i < quota*70/100/(200*kib); i++ {
		_, err := c.etcd.Client.Do(t.Context(), etcdtest.Put(fmt.Sprint("/ballast/", i), 200*kib))
		n.must(err)
	}
	pile := func(says string, create func(i int) error) {
		t.Helper()
		for i := range 5000 {
			if err := create(i); isRefusal(err) && strings.Contains(err.Error(), says) {
				return
			} else if err != nil {
				t.Fatalf("the pile got: %v", err)
			}
		}
		t.Fatalf("no refusal said %q", says)
	}

	pile("the objects under /registry/example.com/widgets/ in 100 groups", func(i int) error {
		return c.Create(tenants[i%len(tenants)].path("widgets"), bulky("widgets", fmt.Sprint("report-", i), 10*kib))
	})
	for _, tenant := range tenants {
		tenant.create("pods", `{metadata: {name: p}, spec: {containers: [{name: main, image: app}]}}`)
	}

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	n.must(err)
	der, err := x509.CreateCertificateRequest(rand.Reader, new(x509.CertificateRequest), key)
	n.must(err)
	request := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
	pile("for (ungrouped)/certificatesigningrequests: ", func(i int) error {
		return c.Create("/apis/certificates.k8s.io/v1/certificatesigningrequests", fmt.Sprintf(
			`{metadata: {name: node-%d, annotations: {a: %s}}, spec: {request: %s, signerName: example.com/nodes, usages: [client auth]}}`,
			i, strings.Repeat("x", 30*kib), request))
	})
	newcomer := c.namespace(t, "newcomer")
	newcomer.create("events", `{metadata: {name: first}, involvedObject: {namespace: newcomer}}`)
	n.must(c.Create("/apis/storage.k8s.io/v1/storageclasses", `{metadata: {name: first}, provisioner: example.com/disks}`))

	const leases = "/apis/coordination.k8s.io/v1/namespaces/%s/leases"
	n.must(c.Create(fmt.Sprintf(leases, "kube-node-lease"), "metadata: {name: node}"))
	ctx, stop := context.WithCancel(t.Context())
	var loops sync.WaitGroup
	defer loops.Wait()
	defer stop()
	for i := range 50 {
		n.must(c.Create(fmt.Sprintf(leases, "kube-system"), fmt.Sprintf("metadata: {name: l%d, annotations: {a: %s}}", i, strings.Repeat("x", 3000))))
	}
	for i := range 50 {
		loops.Go(func() {
			for renewal := 0; ctx.Err() == nil && renewal < 1000; renewal++ {
				_, err := c.rest.Patch("application/merge-patch+json").RequestURI(fmt.Sprintf(leases+"/l%d", "kube-system", i)).
					Body(fmt.Appendf(nil, `{"spec":{"holderIdentity":"%d"}}`, 1000+renewal)).DoRaw(ctx)
				if isRefusal(err) {
					t.Errorf("a system lease got: %v", err)
				}
			}
		})
	}
	n.await("the leases to be paced", func() error {
		if paced, _ := c.proxy.Metric("quotaproxy_paced_writes_total", map[string]string{"group": "namespaces/kube-system"}); paced < 50 {
			return errors.New("too few have been")
		}
		return nil
	})
	for i := range 20 {
		// A kubelet gives a renewal 10 s.
		renewal, cancel := context.WithTimeout(ctx, 10*time.Second)
		_, err := c.rest.Patch("application/merge-patch+json").RequestURI(fmt.Sprintf(leases+"/node", "kube-node-lease")).
			Body(fmt.Appendf(nil, `{"spec":{"holderIdentity":"%d"}}`, i)).DoRaw(renewal)
		cancel()
		n.must(err)
	}
	if alarms, err := c.etcd.Client.AlarmList(t.Context()); err != nil || len(alarms.Alarms) > 0 {
		t.Errorf("alarms: %v, %v", alarms, err)
	}
}
