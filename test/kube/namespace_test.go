//go:build e2e

package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

const (
	kib     = 1 << 10
	refusal = "quotaproxy: quota exceeded"
	// The webhook is not asked about objects with this label, so the proxy alone judges them.
	unreviewed = "review: skip"
	// An encrypted object may grow by this much in the second third of the reserve,
	// and any other by this much to be marked for deletion.
	smallGrowth = 128
)

// namespace is one tenant.
type namespace struct {
	*cluster
	t       *testing.T
	name    string
	fillers int
}

func (c *cluster) namespace(t *testing.T, name string) *namespace {
	t.Helper()
	n := &namespace{cluster: c, t: t, name: name}
	n.must(c.Create("/api/v1/namespaces", "metadata: {name: "+name+"}"))
	// Pods need it, and once it is there the controllers add nothing unasked.
	if err := c.Create(n.path("serviceaccounts"), "metadata: {name: default}"); !apierrors.IsAlreadyExists(err) {
		n.must(err)
	}
	return n
}

var apiGroups = map[string]string{
	"deployments": "apps", "replicasets": "apps", "jobs": "batch", "poddisruptionbudgets": "policy",
	"leases": "coordination.k8s.io", "widgets": "example.com",
}

// path expands "pods", "pods/a" or "pods/a/status", with or without a query.
func (n *namespace) path(rest string) string {
	root := "/api/v1"
	if group, ok := apiGroups[strings.FieldsFunc(rest, func(r rune) bool { return r == '/' || r == '?' })[0]]; ok {
		root = "/apis/" + group + "/v1"
	}
	return root + "/namespaces/" + n.name + "/" + rest
}

func (n *namespace) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("%v\nusage: %+v", err, n.usage())
	}
}

func (n *namespace) create(resource, manifest string) {
	n.t.Helper()
	n.must(n.Create(n.path(resource), manifest))
}

func (n *namespace) patch(object, patch string) {
	n.t.Helper()
	n.must(n.Patch(n.path(object), patch))
}

func (n *namespace) delete(object string) {
	n.t.Helper()
	n.must(n.Delete(n.path(object)))
}

func read[T any](n *namespace, object string) (value T) {
	n.t.Helper()
	reply, err := n.Get(n.path(object))
	n.must(err)
	n.must(json.Unmarshal(reply, &value))
	return value
}

func (n *namespace) await(what string, check func() error) {
	n.t.Helper()
	etcdtest.Eventually(n.t, what, check)
}

func (n *namespace) awaitGone(path string) {
	n.t.Helper()
	n.await(path+" to go", func() error {
		if reply, err := n.Get(path); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%.2000s (%w)", reply, err)
		}
		return nil
	})
}

func (n *namespace) usage() group {
	n.t.Helper()
	return readGroup(n.t, n.proxy, "namespaces/"+n.name)
}

// bulky returns an object that holds about size bytes. It is a ConfigMap, a Secret or a Widget.
func bulky(resource, name string, size int) string {
	head := map[string]string{
		"configmaps": "{apiVersion: v1, kind: ConfigMap, data",
		"secrets":    "{apiVersion: v1, kind: Secret, stringData",
		"widgets":    "{apiVersion: example.com/v1, kind: Widget, spec",
	}[resource]
	return fmt.Sprintf(`%s: {a: "%s"}, metadata: {name: %s, labels: {%s}}}`, head, strings.Repeat("x", size), name, unreviewed)
}

func isRefusal(err error) bool {
	return err != nil && strings.Contains(err.Error(), refusal)
}

func statusCode(err error) int32 {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.ErrStatus.Code
	}
	return 0
}

func (n *namespace) wantRefusal(what string, err error) {
	n.t.Helper()
	if !isRefusal(err) {
		n.t.Fatalf("%s: got %v, want a refusal; usage: %+v", what, err, n.usage())
	}
}

// refusesNewObjects checks that the reserve is closed to ordinary creates.
func (n *namespace) refusesNewObjects() {
	n.t.Helper()
	for _, resource := range []string{"configmaps", "secrets", "widgets"} {
		n.wantRefusal("creating "+resource, n.Create(n.path(resource), bulky(resource, "extra", 2*kib)))
	}
}

// padding is an annotation that makes an object grow by an exact number of bytes.
type padding struct {
	n      *namespace
	object string
	size   int
}

func (p *padding) grow(bytes int) error {
	err := p.n.Patch(p.n.path(p.object), fmt.Sprintf(`metadata: {annotations: {padding: "%s"}}`, strings.Repeat("x", p.size+bytes)))
	if err == nil {
		p.size += bytes
	}
	return err
}

// exhaust grows the object by each step in turn, until that step is refused.
func (p *padding) exhaust(steps ...int) {
	p.n.t.Helper()
	for _, step := range steps {
		err := p.grow(step)
		for err == nil { // Kubernetes ends this at 256 KiB, if the proxy does not
			err = p.grow(step)
		}
		p.n.wantRefusal(fmt.Sprintf("growing %s by %d bytes", p.object, step), err)
	}
}

// fill adds ConfigMaps until usage is at least level, and by itself no more than a few bytes above.
func (n *namespace) fill(level int64) {
	n.t.Helper()
	const overhead = kib // more than an empty ConfigMap takes
	var last *padding
	for room := int(level - n.usage().Bytes); room > 0; room = int(level - n.usage().Bytes) {
		if room <= overhead {
			if last == nil {
				last = &padding{n: n, object: fmt.Sprintf("configmaps/filler-%d", n.fillers)}
				last.size = len(read[metadata](n, last.object).Metadata.Annotations["padding"])
			}
			n.must(last.grow(room))
			continue
		}
		name := fmt.Sprintf("filler-%d", n.fillers+1)
		manifest := strings.Replace(bulky("configmaps", name, min(room-overhead, 512*kib)), "labels:", `annotations: {padding: ""}, labels:`, 1)
		// A controller may have taken the room since it was measured.
		if err := n.Create(n.path("configmaps"), manifest); !isRefusal(err) {
			n.must(err)
			n.fillers, last = n.fillers+1, nil
		}
	}
}

type metadata struct {
	Metadata struct {
		Annotations       map[string]string
		ResourceVersion   string
		DeletionTimestamp *string
	}
}

// together runs subtests at once. They mostly wait for controllers, so they are
// not held to the number of cores as parallel tests are.
func together(t *testing.T, tests map[string]func(t *testing.T, name string)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, name) }) })
	}
	running.Wait()
}
