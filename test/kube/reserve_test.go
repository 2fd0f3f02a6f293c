//go:build e2e

package kube

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	limit   = 256 * kib
	reserve = 192 * kib // the default for that limit
)

// TestFullNamespace runs one namespace for each way of being full, under real controllers.
func TestFullNamespace(t *testing.T) {
	t.Parallel()
	for name, encrypt := range map[string]bool{"plain": false, "encrypted": true} {
		t.Run(name, func(t *testing.T) {
			c := startCluster(t, Options{Encrypt: encrypt})
			c.StartControllers()
			c.runKubelet(t)

			tests := map[string]func(*testing.T, string){}
			for name, level := range map[string]int64{"at-limit": limit, "four-times": 4 * limit} {
				for suffix, s := range map[string]situation{"": {}, "-after-warn": {afterWarn: true}, "-third-used": {thirdUsed: true}} {
					s.level = level
					tests[name+suffix] = func(t *testing.T, name string) { s.run(c.namespace(t, name)) }
				}
				tests[name+"-bound"] = func(t *testing.T, name string) { testBound(c.namespace(t, name), level) }
			}
			together(t, tests)

			stored, err := c.etcd.Client.Get(t.Context(), "/registry/serviceaccounts/default/default")
			if err != nil || bytes.HasPrefix(stored.Kvs[0].Value, []byte("k8s:enc:")) != encrypt {
				t.Errorf("encryption at rest is not %v (%v)", encrypt, err)
			}
		})
	}
}

// situation is how a namespace came to be full.
type situation struct {
	level     int64 // its usage when the limit takes hold
	afterWarn bool  // it filled up in warn mode; otherwise under a hard limit of level
	thirdUsed bool  // an operator grows an object into whatever ordinary updates may use
}

func (s situation) run(n *namespace) {
	if s.afterWarn {
		n.setLimit("warn", limit)
	} else {
		n.setLimit("hard", s.level)
	}
	n.deployWorkloads()
	n.fill(s.level)
	n.setLimit("hard", limit)

	operator := padding{n: n, object: "configmaps/operator"}
	for _, step := range []struct {
		name string
		run  func(*namespace)
	}{
		{"a flood of events", floodEvents},
		{"a pod's first and last status, and its graceful delete", podLife},
		{"a forced pod delete", forcePodDelete},
		{"evicting every pod", evictEveryPod},
		{"lease renewal and takeover", renewLease},
		{"creating a ResourceQuota", createResourceQuota},
		{"removing finalizers", removeFinalizers},
		{"scaling to zero", scaleToZero},
		{"a foreground delete", foregroundDelete},
		{"deleting the namespace", deleteNamespace},
	} {
		// Whatever room the last step made is taken again.
		n.fill(limit)
		if s.thirdUsed {
			operator.exhaust(12000, 2000, 2*smallGrowth)
			if !n.encrypted {
				operator.exhaust(32, 4, 1)
			}
		}
		n.refusesNewObjects()
		n.t.Logf("%s, at %d bytes", step.name, n.usage().Bytes)
		step.run(n)
	}
}

const podSpec = "nodeName: node, terminationGracePeriodSeconds: 2, containers: [{name: main, image: app}]"

func (n *namespace) deployWorkloads() {
	replicas := map[string]int{"web": 3, "scaled": 2, "foreground": 2}
	for app, count := range replicas {
		n.create("deployments", fmt.Sprintf(`
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template: {metadata: {labels: {app: %[1]s}}, spec: {%[3]s}}`, app, count, podSpec))
	}
	n.create("jobs", `{metadata: {name: job}, spec: {template: {metadata: {labels: {app: job}}, spec: {restartPolicy: Never, `+podSpec+`}}}}`)
	n.create("poddisruptionbudgets", `{metadata: {name: web}, spec: {minAvailable: 2, selector: {matchLabels: {app: web}}}}`)
	n.create("pods", `{metadata: {name: graceful}, spec: {`+podSpec+`}}`)
	n.create("pods", `{metadata: {name: forced}, spec: {`+podSpec+`}}`)
	n.create("leases", `{metadata: {name: leader}, spec: {holderIdentity: a, leaseDurationSeconds: 15}}`)
	n.create("configmaps", bulky("configmaps", "operator", 0))
	n.create("configmaps", `metadata: {name: held, finalizers: [example.com/hold]}`)
	n.create("widgets", `{apiVersion: example.com/v1, kind: Widget, metadata: {name: held, finalizers: [example.com/hold]}}`)
	for app, count := range replicas {
		n.awaitReplicas(app, count)
	}
	n.await("the Job's pod", func() error {
		if job := read[struct{ Status struct{ Ready int } }](n, "jobs/job"); job.Status.Ready != 1 {
			return fmt.Errorf("%+v", job)
		}
		return nil
	})
}

func (n *namespace) pods(app string) []corev1.Pod {
	return read[corev1.PodList](n, "pods?labelSelector=app%3D"+app).Items
}

// awaitReplicas waits until a Deployment has exactly so many pods, all running, and says so.
func (n *namespace) awaitReplicas(app string, want int) {
	n.t.Helper()
	n.await(fmt.Sprintf("%d replicas of %s", want, app), func() error {
		status := read[struct {
			Status struct {
				Replicas, ReadyReplicas int
				Conditions              []struct{ Message string }
			}
		}](n, "deployments/"+app).Status
		if status.Replicas != want || status.ReadyReplicas != want {
			return fmt.Errorf("%+v", status)
		}
		pods := n.pods(app)
		for _, pod := range pods {
			if pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil {
				return fmt.Errorf("pod %s is %s, deleted at %v", pod.Name, pod.Status.Phase, pod.DeletionTimestamp)
			}
		}
		if len(pods) != want {
			return fmt.Errorf("%d pods", len(pods))
		}
		return nil
	})
}

func floodEvents(n *namespace) {
	before := n.usage()
	for _, size := range []int{8 * kib, kib, 1} {
		event := fmt.Sprintf(`{metadata: {generateName: flood-}, involvedObject: {namespace: %s}, message: %s}`, n.name, strings.Repeat("x", size))
		var err error
		for i := 0; err == nil && i < 100; i++ {
			err = n.Create(n.path("events"), event)
		}
		n.wantRefusal("flooding events", err)
		if !strings.Contains(err.Error(), n.name+"/events") {
			n.t.Errorf("the refusal names another group: %v", err)
		}
	}
	if after := n.usage(); after.Keys != before.Keys {
		n.t.Errorf("events changed the namespace from %+v to %+v", before, after)
	}
}

func podLife(n *namespace) {
	n.patch("pods/graceful/status?fieldManager=kubelet", firstStatus)
	n.delete("pods/graceful")
	n.patch("pods/graceful/status?fieldManager=kubelet", lastStatus)
	n.refusesNewObjects()
	n.delete("pods/graceful?gracePeriodSeconds=0")
	n.awaitGone(n.path("pods/graceful"))
}

func forcePodDelete(n *namespace) {
	n.delete("pods/forced?gracePeriodSeconds=0")
	n.awaitGone(n.path("pods/forced"))
}

func evictEveryPod(n *namespace) {
	for _, pod := range n.pods("web") {
		n.await("the budget to allow an eviction", func() error {
			err := n.Create(n.path("pods/"+pod.Name+"/eviction"), `{apiVersion: policy/v1, kind: Eviction, metadata: {name: `+pod.Name+`}}`)
			if !apierrors.IsTooManyRequests(err) {
				n.must(err)
			}
			return err
		})
		n.awaitGone(n.path("pods/" + pod.Name))
		n.fill(limit) // the replacement may find the room taken
	}
	n.awaitReplicas("web", 3)
}

func renewLease(n *namespace) {
	n.patch("leases/leader", `spec: {renewTime: "2025-01-01T00:00:00.000001Z"}`)
	n.patch("leases/leader", `spec: {renewTime: "2025-01-01T00:00:05.999999Z"}`)
	n.patch("leases/leader?fieldManager=rival", `spec: {holderIdentity: `+digest+`, leaseTransitions: 1, acquireTime: "2025-01-01T00:00:30.500000Z"}`)
}

func createResourceQuota(n *namespace) {
	n.create("resourcequotas", fmt.Sprintf(`{metadata: {name: storage}, spec: {hard: {quotaproxy.io/etcd-bytes: "%d"}}}`, limit))
	n.awaitStatusUsed("storage")
}

func removeFinalizers(n *namespace) {
	for _, object := range []string{"configmaps/held", "widgets/held"} {
		n.delete(object)
	}
	for _, object := range []string{"configmaps/held", "widgets/held"} {
		n.patch(object+"?fieldManager=cleaner", `metadata: {finalizers: null}`)
		n.awaitGone(n.path(object))
	}
}

func scaleToZero(n *namespace) {
	n.patch("deployments/scaled/scale?fieldManager=autoscaler", `spec: {replicas: 0}`)
	n.awaitReplicas("scaled", 0)
}

func foregroundDelete(n *namespace) {
	n.delete("deployments/foreground?propagationPolicy=Foreground")
	n.awaitGone(n.path("deployments/foreground"))
	if pods := n.pods("foreground"); len(pods) != 0 {
		n.t.Errorf("%d pods outlived their Deployment", len(pods))
	}
}

func deleteNamespace(n *namespace) {
	n.must(n.Delete("/api/v1/namespaces/" + n.name))
	n.awaitGone("/api/v1/namespaces/" + n.name)
	if usage := n.usage(); usage.Keys != 0 {
		n.t.Errorf("the deleted namespace still holds %+v", usage)
	}
}

// testBound is a tenant that takes all it can get, in small steps.
func testBound(n *namespace, level int64) {
	n.setLimit("hard", level)
	const hold = "finalizers: [example.com/hold]"
	objects := []string{"leases/own"}
	n.create("leases", `metadata: {name: own, `+hold+`}`)
	for i := range 10 {
		n.create("configmaps", fmt.Sprintf(`metadata: {name: c%d, %s}`, i, hold))
		n.create("widgets", fmt.Sprintf(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: w%d, %s}}`, i, hold))
		objects = append(objects, fmt.Sprintf("configmaps/c%d", i), fmt.Sprintf("widgets/w%d", i))
	}
	n.fill(level)
	floor := n.usage().Bytes
	if level == limit {
		floor = limit
	}
	n.setLimit("hard", limit)
	// The last step that was refused is less than 64 bytes, encrypted or not.
	wantUsage := func(after string, want int64) {
		n.t.Helper()
		got := n.usage()
		if got.Bytes > want || got.Bytes < want-64 {
			n.t.Fatalf("after %s: floor + %d bytes, want floor + %d", after, got.Bytes-floor, want-floor)
		}
		if got.ReserveUsed != got.Bytes-floor {
			n.t.Errorf("after %s: %d bytes of reserve are reported in use, want %d", after, got.ReserveUsed, got.Bytes-floor)
		}
	}
	steps := []int{12000, 2000, 2 * smallGrowth, smallGrowth - 16, 16, 1}

	(&padding{n: n, object: "configmaps/c0"}).exhaust(steps...)
	if n.encrypted {
		wantUsage("growing an encrypted object", floor+reserve*2/3)
		// The proxy cannot see which objects are terminating, but it can see what is a lease.
		(&padding{n: n, object: "leases/own"}).exhaust(steps...)
		wantUsage("growing a lease", floor+reserve)
		n.refusesNewObjects()
		n.delete("configmaps/filler-1") // it has no finalizer
		return
	}
	wantUsage("growing an object", floor+reserve/3)
	for _, object := range []string{"configmaps/c1", "widgets/w1", "leases/own"} {
		n.delete(object)
		before := n.usage().Bytes
		(&padding{n: n, object: object}).exhaust(steps...)
		wantUsage("growing the terminating "+object, max(before, floor+reserve))
	}

	for _, object := range objects {
		n.delete(object + "?propagationPolicy=Background")
		if read[metadata](n, object).Metadata.DeletionTimestamp == nil {
			n.t.Errorf("%s is not marked for deletion", object)
		}
	}
	if got, bound := n.usage().Bytes, floor+reserve+smallGrowth*int64(len(objects)); got > bound {
		n.t.Errorf("usage is %d, past the bound of %d", got, bound)
	}
	n.refusesNewObjects()
	for _, object := range objects {
		n.patch(object, `metadata: {finalizers: null}`)
		n.awaitGone(n.path(object))
	}
}
