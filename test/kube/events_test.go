//go:build e2e

package kube

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/quotaproxy/quotaproxy/test/harness"
)

// warnings waits for an Event of this reason about a group, and returns what
// kubectl prints of all Warning Events.
func (n *namespace) warnings(reason, group string) string {
	n.t.Helper()
	n.await("the Event "+reason, func() error {
		for _, event := range read[corev1.EventList](n, "events").Items {
			if event.Reason == reason && strings.Contains(event.Message, " "+group) {
				return nil
			}
		}
		return fmt.Errorf("there is none about %s", group)
	})
	return n.kubectl("", "get events --field-selector type=Warning", true)
}

func testEvents(n *namespace, replica *harness.Proxy) {
	n.create("secrets", bulky("secrets", "model", 90*kib))
	n.create("configmaps", bulky("configmaps", "cache", 60*kib))
	n.create("configmaps", bulky("configmaps", "notes", 20*kib))
	n.wantMatch(n.warnings("EtcdQuotaNearLimit", "namespaces/events"),
		`Warning +EtcdQuotaNearLimit +namespace/events +quotaproxy: namespaces/events uses 17\d.*KiB of 200KiB.*`+
			`secrets/model \(90.*configmaps/cache \(60.*configmaps/notes \(20[.\d]*KiB\)\n`)
	n.await("the slower replica to find an Event there", func() error {
		const metric = "quotaproxy_apiserver_event_writes_total"
		one, _ := n.proxy.Metric(metric, map[string]string{"result": "needless"})
		if other, _ := replica.Metric(metric, map[string]string{"result": "needless"}); one+other == 0 {
			return fmt.Errorf("%s shows none", metric)
		}
		return nil
	})
	next := bulky("configmaps", "next", 50*kib)
	for range 20 {
		n.wantRefusal("an object that does not fit", n.Create(n.path("configmaps"), next))
	}
	out := n.warnings("EtcdQuotaExceeded", "namespaces/events")
	periods := map[string]time.Duration{"EtcdQuotaNearLimit": time.Hour, "EtcdQuotaExceeded": 10 * time.Minute}
	seen := map[string]bool{}
	for _, event := range read[corev1.EventList](n, "events").Items {
		turn := fmt.Sprint(event.Reason, event.FirstTimestamp.Truncate(periods[event.Reason]))
		if seen[turn] {
			n.t.Errorf("%s came twice", turn)
		}
		seen[turn] = true
	}
	n.kubectl("", "delete "+regexp.MustCompile(`Largest in this namespace: (\S+)`).FindStringSubmatch(out)[1], true)
	n.create("configmaps", next)
}

// testBrakeEvents makes two namespaces heavy. The second writes only Leases, which are never refused.
func testBrakeEvents(n, slowed *namespace) {
	for _, n := range []*namespace{n, slowed} {
		n.label("plan=large")
		n.awaitLimits(largePlan, 0)
	}
	slowed.create("leases", "metadata: {name: small}")
	slowed.create("leases", "metadata: {name: large, annotations: {a: "+strings.Repeat("x", 250*kib)+"}}")
	for i := range 60 {
		slowed.patch("leases/large", fmt.Sprintf(`spec: {holderIdentity: "%03d"}`, i))
	}
	n.create("configmaps", bulky("configmaps", "still", 400*kib))
	n.create("configmaps", bulky("configmaps", "state", 350*kib))
	var err error
	for i := 0; err == nil && i < 200; i++ {
		err = n.Patch(n.path("configmaps/state"), fmt.Sprintf(`data: {count: "%03d"}`, i))
	}
	n.wantRefusal("rewriting without end", err)
	n.wantMatch(n.warnings("EtcdNearlyFull", "namespaces/runaway"), `etcd is nearly full.*Most rewritten in this namespace: configmaps/state \(\d.*MiB in \d+ writes\)`)
	for i := range 3 {
		slowed.patch("leases/small", fmt.Sprintf(`spec: {holderIdentity: "%03d"}`, i))
	}
	slowed.wantMatch(slowed.warnings("EtcdNearlyFull", "namespaces/slowed"), `are slowed down: .*Most rewritten in this namespace: leases/large .*, leases/small`)
}
