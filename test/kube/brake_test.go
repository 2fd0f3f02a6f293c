//go:build e2e

package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
)

// TestTheBrake floods a small etcd from one namespace and from outside all of
// them. No limit of a rule is reached, and nobody compacts.
func TestTheBrake(t *testing.T) {
	t.Parallel()
	c := startCluster(t, Options{EtcdFlags: []string{fmt.Sprint("--quota-backend-bytes=", 64<<20)}})
	c.StartControllers()
	c.runKubelet(t)
	guilty, quiet := c.namespace(t, "guilty"), c.namespace(t, "quiet")
	guilty.await("the brake's mode", func() error {
		if hard, _ := c.proxy.Metric("quotaproxy_brake_hard", nil); hard != 1 {
			return errors.New("it is still warn")
		}
		return nil
	})
	const nodeLease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
	quiet.must(c.Create("/api/v1/nodes", "metadata: {name: node}"))
	quiet.must(c.Create(nodeLease, "metadata: {name: node}"))
	quiet.create("leases", "metadata: {name: elected}")
	guilty.create("widgets", bulky("widgets", "w", 200*kib))
	guilty.create("pods", `{metadata: {name: p, annotations: {a: `+strings.Repeat("x", 200*kib)+`}}, spec: {containers: [{name: main, image: app}]}}`)

	ctx, stop := context.WithCancel(t.Context())
	var loops sync.WaitGroup
	defer loops.Wait()
	defer stop()
	loop := func(write func(n int) error) (refused chan struct{}) {
		refused = make(chan struct{})
		loops.Go(func() {
			defer close(refused)
			for n := 0; ctx.Err() == nil && n < 2000; n++ {
				if err := write(n); err != nil {
					if !strings.Contains(err.Error(), "etcd is nearly full") && ctx.Err() == nil {
						t.Errorf("a flood got: %v", err)
					}
					return
				}
			}
		})
		return refused
	}
	statusLoop := loop(func(n int) error {
		return c.Patch(guilty.path("widgets/w"), fmt.Sprintf("status: {count: %d}", 1000+n))
	})
	pile := loop(func(n int) error {
		return c.Create("/apis/rbac.authorization.k8s.io/v1/clusterroles",
			fmt.Sprintf("metadata: {name: report-%d, annotations: {a: %s}}", n, strings.Repeat("x", 200*kib)))
	})
	loop(func(n int) error { // is paced, and so ends only with the pod
		_, err := c.rest.Patch("application/merge-patch+json").RequestURI(guilty.path("pods/p")).
			Body(fmt.Appendf(nil, `{"metadata":{"labels":{"count":"%d"}}}`, 1000+n)).DoRaw(ctx)
		return err
	})
	<-statusLoop
	<-pile
	guilty.await("the pod's updates to be paced", func() error {
		if paced, _ := c.proxy.Metric("quotaproxy_paced_writes_total", map[string]string{"group": "namespaces/guilty"}); paced == 0 {
			return fmt.Errorf("%+v", guilty.usage())
		}
		return nil
	})

	quiet.deployWorkloads()
	for i := range 3 {
		renewal := fmt.Sprintf("spec: {holderIdentity: holder-%d}", i)
		quiet.must(c.Patch(nodeLease+"/node", renewal))
		quiet.patch("leases/elected", renewal)
		quiet.must(c.Patch("/api/v1/nodes/node/status", fmt.Sprintf("status: {nodeInfo: {bootID: boot-%d}}", i)))
	}
	err := c.Create(guilty.path("configmaps"), strings.Replace(bulky("configmaps", "reviewed", 400*kib), unreviewed, "", 1))
	if statusCode(err) != http.StatusForbidden || !strings.Contains(err.Error(), "etcd is nearly full") {
		t.Errorf("the webhook answered: %v", err)
	}

	stop()
	guilty.must(c.Delete("/api/v1/namespaces/guilty"))
	guilty.awaitGone("/api/v1/namespaces/guilty")
	if alarms, err := c.etcd.Client.AlarmList(t.Context()); err != nil || len(alarms.Alarms) > 0 {
		t.Errorf("alarms: %v, %v", alarms, err)
	}
}
