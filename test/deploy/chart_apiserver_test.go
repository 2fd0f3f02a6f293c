//go:build e2e

package deploy

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
	"github.com/quotaproxy/quotaproxy/test/kube"
)

// TestChartOnAPIServer runs the chart's pod, with its Secrets and its
// ServiceAccount, under a real API server.
func TestChartOnAPIServer(t *testing.T) {
	t.Parallel()
	ca := certtest.NewCA(t)
	pair := ca.Issue("quotaproxy")
	secret := map[string]string{"ca.crt": ca.File, "tls.crt": pair.CertFile, "tls.key": pair.KeyFile}
	values := []string{leastValues, namespacesValues, `
secrets: {server: tls, clientCA: tls, etcdCA: tls, etcdClient: tls}
config: {etcd: {forward: {identity: shared}}}
imagePullSecrets: [{name: pull}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
podAnnotations: {example.com/a: b}
networkPolicy: {adminFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]}`}
	objects := render(t, append(values, fmt.Sprintf("{secrets: {webhook: tls}, webhook: {enabled: true, caBundle: %q}}", read(t, ca.File)))...)
	template := objects.deployment(t).Template
	if !*template.Spec.AutomountServiceAccountToken {
		t.Error("the pod has no token")
	}

	// A kubeconfig with the ServiceAccount's token stands in for the mounted token.
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	p := startPod(t, template.Spec, harness.StartEtcd(t, harness.WithClientCertAuth(ca)).URL, func(volume corev1.Volume, at string) {
		must(t, os.MkdirAll(at, 0o700))
		switch {
		case volume.Secret != nil:
			for _, item := range volume.Secret.Items {
				write(t, filepath.Join(at, item.Path), read(t, secret[item.Key]))
			}
		case volume.ConfigMap != nil:
			for name, text := range decode[corev1.ConfigMap](t, objects, "ConfigMap/"+volume.ConfigMap.Name).Data {
				write(t, filepath.Join(at, name), strings.Replace(text, "apiserver:\n", "apiserver:\n  kubeconfig: \""+kubeconfig+"\"\n", 1))
			}
		}
	})
	p.checkAlive(t)
	p.awaitReady(t)
	p.checkOutlivesATypo(t)
	for name, listen := range map[string]string{
		"quotaproxy": p.config.Listen, "quotaproxy-admin": p.config.Admin.Listen, "quotaproxy-webhook": p.config.APIServer.Webhook.Listen,
	} {
		service := decode[corev1.Service](t, objects, "Service/"+name).Spec
		if p.address("", service.Ports[0].TargetPort) != listen || !labels.SelectorFromSet(service.Selector).Matches(labels.Set(template.Labels)) {
			t.Errorf("the Service %s does not lead to %s: %+v", name, listen, service)
		}
	}

	plane := kube.Start(t, kube.Options{EtcdURL: p.URL, Flags: []string{"--etcd-cafile=" + ca.File, "--etcd-certfile=" + pair.CertFile, "--etcd-keyfile=" + pair.KeyFile}})
	must(t, plane.Create("/api/v1/namespaces", "metadata: {name: quotas, labels: {pod-security.kubernetes.io/warn: restricted}}"))
	kubectl(t, plane, strings.Join(slices.Collect(maps.Values(objects)), "\n---\n"), dryRun)

	// No Service has an address that works here, so the webhook is registered apart, by URL.
	helm(t, "install quotaproxy --kubeconfig "+plane.Kubeconfig, values...).OK()
	webhooks := decode[admissionv1.ValidatingWebhookConfiguration](t, objects, "ValidatingWebhookConfiguration/quotaproxy.quotas")
	client := &webhooks.Webhooks[0].ClientConfig
	service := decode[corev1.Service](t, objects, "Service/"+client.Service.Name)
	if service.Name != "quotaproxy-webhook" || *client.Service.Port != service.Spec.Ports[0].Port || !strings.HasSuffix(p.webhookURL, *client.Service.Path) {
		t.Errorf("the webhook calls %+v", client.Service)
	}
	client.Service, client.URL = nil, &p.webhookURL
	registration, err := yaml.Marshal(webhooks)
	must(t, err)
	kubectl(t, plane, string(registration), create)

	account := template.Spec.ServiceAccountName
	token := kubectl(t, plane, "", "create token -n quotas "+account)
	must(t, os.Rename(plane.KubeconfigFor(strings.TrimSpace(token)), kubeconfig))
	checkResourceQuota(t, plane, p, "system:serviceaccount:quotas:"+account)
	awaitVerdict(t, plane, "(Forbidden)")

	out, _ := plane.Kubectl(configMap("second"), strings.Fields(create)...)
	wantText(t, out, "quotaproxy: quota exceeded for namespaces/team-a", "50KiB")
	kubectl(t, plane, "", "create configmap small -n team-a")
}
