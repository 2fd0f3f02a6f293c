//go:build e2e

package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A kubelet's first and last status of a pod, at the sizes that a real one writes.
var (
	firstStatus = fmt.Sprintf(`
status:
  phase: Running
  hostIP: 192.0.2.1
  hostIPs: [{ip: 192.0.2.1}]
  podIP: 192.0.2.2
  podIPs: [{ip: 192.0.2.2}]
  startTime: %[1]s
  conditions:
    - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: %[1]s}
    - {type: Initialized, status: "True", lastTransitionTime: %[1]s}
    - {type: Ready, status: "True", lastTransitionTime: %[1]s}
    - {type: ContainersReady, status: "True", lastTransitionTime: %[1]s}
    - {type: PodScheduled, status: "True", lastTransitionTime: %[1]s}
  containerStatuses:
    - {name: main, image: app, imageID: "app@sha256:%[2]s", containerID: "containerd://%[2]s",
       ready: true, started: true, restartCount: 0, state: {running: {startedAt: %[1]s}}}
`, someTime, digest)

	lastStatus = fmt.Sprintf(`
status:
  phase: Failed
  conditions:
    - {type: PodReadyToStartContainers, status: "False", lastTransitionTime: %[1]s}
    - {type: Initialized, status: "True", lastTransitionTime: %[1]s}
    - {type: Ready, status: "False", reason: PodFailed, lastTransitionTime: %[1]s}
    - {type: ContainersReady, status: "False", reason: PodFailed, lastTransitionTime: %[1]s}
    - {type: PodScheduled, status: "True", lastTransitionTime: %[1]s}
  containerStatuses:
    - {name: main, image: app, imageID: "app@sha256:%[2]s", containerID: "containerd://%[2]s",
       ready: false, started: false, restartCount: 0,
       state: {terminated: {exitCode: 143, reason: Error, message: %[2]s%[2]s, containerID: "containerd://%[2]s",
                            startedAt: %[1]s, finishedAt: %[1]s}}}
`, someTime, digest)

	digest = strings.Repeat("ab", 32)
)

const someTime = `"2025-01-01T00:00:00Z"`

// runKubelet makes a kubelet's writes for every pod with an "app" label: the
// first status, and once it is terminating the last status and the final delete.
// Unlike a real one it never tries twice, so one refusal fails the test.
func (c *cluster) runKubelet(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	stream, err := c.Stream(ctx, "/api/v1/pods?watch=true&labelSelector=app")
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	t.Cleanup(func() {
		cancel()
		<-done
	})
	go func() {
		defer close(done)
		defer stream.Close()
		for events := json.NewDecoder(stream); ; {
			var event struct {
				Type   string
				Object corev1.Pod
			}
			if err := events.Decode(&event); err != nil {
				if ctx.Err() == nil {
					t.Errorf("kubelet: %v", err)
				}
				return
			}
			if event.Type == "DELETED" {
				continue
			}
			// An event may be out of date by now. The next one then follows.
			if err := c.syncPod(&event.Object); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				t.Errorf("kubelet, pod %s/%s: %v", event.Object.Namespace, event.Object.Name, err)
			}
		}
	}()
}

func (c *cluster) syncPod(pod *corev1.Pod) error {
	path := "/api/v1/namespaces/" + pod.Namespace + "/pods/" + pod.Name
	version := fmt.Sprintf("metadata: {resourceVersion: %q}", pod.ResourceVersion)
	switch {
	case pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodPending:
		return c.Patch(path+"/status?fieldManager=kubelet", version+firstStatus)
	case pod.DeletionTimestamp == nil:
		return nil
	case pod.Status.Phase != corev1.PodFailed:
		return c.Patch(path+"/status?fieldManager=kubelet", version+lastStatus)
	}
	return c.Delete(path + "?gracePeriodSeconds=0")
}
