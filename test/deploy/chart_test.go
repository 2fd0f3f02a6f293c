//go:build e2e

package deploy

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/test/harness"
	"github.com/quotaproxy/quotaproxy/test/kube"
)

const leastValues = `{image: "quotaproxy:local", config: {etcd: {endpoints: ["https://etcd:2379"]}}}`

// helm prepares a command on the chart. Later values beat earlier ones.
func helm(t *testing.T, command string, values ...string) *harness.Command {
	t.Helper()
	dir := t.TempDir()
	args := append(strings.Fields(command), shipped(t, "deploy/helm/quotaproxy"), "--namespace", "quotas")
	for i, text := range values {
		args = append(args, "--values", write(t, filepath.Join(dir, string(rune('a'+i))), text))
	}
	cmd := harness.NewCommand(t, kube.Binary(t, "helm"), args...)
	cmd.Env = []string{"HELM_CACHE_HOME=" + dir, "HELM_CONFIG_HOME=" + dir, "HELM_DATA_HOME=" + dir}
	return cmd
}

// rendered holds manifests by "Kind/name".
type rendered map[string]string

func render(t *testing.T, values ...string) rendered {
	t.Helper()
	objects := rendered{}
	for text := range strings.SplitSeq(helm(t, "template quotaproxy", values...).OK(), "\n---\n") {
		var object metav1.PartialObjectMetadata
		must(t, yaml.Unmarshal([]byte(text), &object))
		objects[object.Kind+"/"+object.Name] = text
	}
	return objects
}

func decode[T any](t *testing.T, objects rendered, name string) (object T) {
	t.Helper()
	if objects[name] == "" {
		t.Fatalf("the chart has no %s, only %v", name, slices.Sorted(maps.Keys(objects)))
	}
	must(t, yaml.Unmarshal([]byte(objects[name]), &object))
	return object
}

func (r rendered) config(t *testing.T) *config.Config {
	t.Helper()
	text := decode[corev1.ConfigMap](t, r, "ConfigMap/quotaproxy").Data["quotaproxy.yaml"]
	check(t, text)
	cfg, err := config.Parse([]byte(text))
	must(t, err)
	return cfg
}

func (r rendered) deployment(t *testing.T) appsv1.DeploymentSpec {
	t.Helper()
	return decode[appsv1.Deployment](t, r, "Deployment/quotaproxy").Spec
}

const namespacesValues = `config: {quotas: [{name: namespaces, kubernetes: {prefix: /registry}, mode: hard, max_bytes: 1073741824}], apiserver: {rule: namespaces}}`

func TestChartConfigurations(t *testing.T) {
	t.Parallel()
	for name, values := range map[string][]string{
		"least":            {leastValues},
		"the manual's":     fromManual(t, "(?s)```yaml\n(# values.yaml.*?)```", 1),
		"passwords":        {leastValues, `{secrets: {etcdCA: a, etcdPassword: b, forwardClient: c}, config: {etcd: {username: quotaproxy}}}`},
		"certificates":     {leastValues, `{secrets: {server: a, clientCA: b, etcdCA: c, etcdClient: d, forwardCerts: e}, config: {etcd: {forward: {identity: client}}}}`},
		"another cluster":  {leastValues, namespacesValues, `{secrets: {kubeconfig: a, webhook: b}, webhook: {enabled: true}}`},
		"nothing optional": {leastValues, `{networkPolicy: {enabled: false}, podDisruptionBudget: {enabled: false}}`},
	} {
		t.Run(name, func(t *testing.T) {
			helm(t, "lint --strict", values...).OK()
			objects := render(t, append(values, "replicas: 5")...)
			deployment := objects.deployment(t)
			if pods, told := *deployment.Replicas, objects.config(t).Replicas; pods != 5 || told != 5 {
				t.Errorf("%d pods are told that there are %d", pods, told)
			}
			for name := range objects {
				if strings.HasPrefix(name, "ClusterRole") || strings.HasPrefix(name, "Validating") {
					t.Errorf("%s is not needed in this cluster", name)
				}
			}
			if *deployment.Template.Spec.AutomountServiceAccountToken {
				t.Error("the pod has a token that it does not need")
			}
		})
	}
}

// replicas: 1 would tell the old and the new pod of a rollout that each is alone,
// and database.mode would keep a hard rule from turning the brake on.
func TestChartLeavesTheSafeDefaults(t *testing.T) {
	t.Parallel()
	got, want := render(t, leastValues, "replicas: 1").config(t), config.Default()
	if got.Replicas != want.Replicas || got.Database != want.Database {
		t.Errorf("the chart sets replicas: %d and database: %+v", got.Replicas, got.Database)
	}
}

func TestChartGrantsOnlyTheRightsInUse(t *testing.T) {
	t.Parallel()
	const common = "[namespaces][list watch] [events][create]"
	for values, want := range map[string]string{
		namespacesValues: "[resourcequotas][list watch] [resourcequotas/status][patch] " + common,
		`config: {quotas: [{name: teams, kubernetes: {per: label, label: team}}], apiserver: {}}`: common,
	} {
		objects := render(t, leastValues, values)
		var got []string
		for _, rule := range decode[rbacv1.ClusterRole](t, objects, "ClusterRole/quotaproxy.quotas").Rules {
			got = append(got, fmt.Sprintf("%s%s", rule.Resources, rule.Verbs))
		}
		if strings.Join(got, " ") != want || objects.config(t).APIServer == nil {
			t.Errorf("%s: the rights are %s", values, got)
		}
	}
}

func TestChartCanOnlyWatch(t *testing.T) {
	t.Parallel()
	values := []string{leastValues, `{watchOnly: true, replicas: 1, dataClaim: week, secrets: {etcdCA: a, etcdClient: b}}`}
	helm(t, "lint --strict", values...).OK()
	objects := render(t, values...)
	if !objects.config(t).WatchOnly() || objects["Service/quotaproxy"] != "" || objects["Service/quotaproxy-admin"] == "" {
		t.Errorf("listen is %q, among %v", objects.config(t).Listen, slices.Sorted(maps.Keys(objects)))
	}
	deployment, policy := objects.deployment(t), decode[networkingv1.NetworkPolicy](t, objects, "NetworkPolicy/quotaproxy").Spec
	pod := deployment.Template.Spec
	if ports := pod.Containers[0].Ports; len(ports) != 1 || len(policy.Ingress) != 0 {
		t.Errorf("the pod has the ports %v, and lets in %v", ports, policy.Ingress)
	}
	if claim := pod.Volumes[1].PersistentVolumeClaim; claim == nil || claim.ClaimName != "week" || deployment.Strategy.Type != appsv1.RecreateDeploymentStrategyType {
		t.Errorf("the volumes are %v, and the strategy is %v", pod.Volumes, deployment.Strategy)
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`image: ""`:                       "image is required",
		`config: {etcd: {endpoints: []}}`: "config.etcd.endpoints is required",
		`replicaCount: 3`:                 "replicaCount",
		`replicas: 0`:                     "replicas",
		`config: {replicas: 3}`:           "config.replicas belongs to the chart: set replicas",
		`config: {tls: {cert_file: /a}}`:  "config.tls.cert_file belongs to the chart: set secrets.server",
		`secrets: {etcdClient: a}`:        "needs config.etcd.forward.identity",
		`webhook: {enabled: true}`:        "need config.apiserver",
		`serviceMonitor: {enabled: true}`: "name Prometheus in networkPolicy.adminFrom",
		`dataClaim: a`:                    "dataClaim needs replicas: 1",
		`secrets: {webhook: a}`:           "go together",
		`{webhook: {enabled: true}, secrets: {webhook: a}, ` + namespacesValues + `}`: "needs webhook.caBundle",
	} {
		helm(t, "template quotaproxy", leastValues, values).Fails(want)
	}
}

func TestChartRollsPodsOnlyWhenNeeded(t *testing.T) {
	t.Parallel()
	annotations := func(values string) map[string]string {
		return render(t, leastValues, values).deployment(t).Template.Annotations
	}
	base := annotations("{}")
	if !maps.Equal(base, annotations(`{replicas: 3, config: {when_stale: reject, database: {mode: hard}, log: {level: debug}, quotas: [{name: a, prefixes: [/a/]}]}}`)) {
		t.Error("settings that reload roll the pods")
	}
	if maps.Equal(base, annotations(`config: {audit_interval: 1h}`)) {
		t.Error("a setting that needs a restart does not roll the pods")
	}
}

func TestChartOpensTheAdminPortOnlyToPrometheus(t *testing.T) {
	t.Parallel()
	adminPeers := func(objects rendered) (peers []networkingv1.NetworkPolicyPeer, open bool) {
		for _, rule := range decode[networkingv1.NetworkPolicy](t, objects, "NetworkPolicy/quotaproxy").Spec.Ingress {
			if ":"+rule.Ports[0].Port.String() == objects.config(t).Admin.Listen {
				return rule.From, true
			}
		}
		return nil, false
	}
	if _, open := adminPeers(render(t, leastValues)); open {
		t.Error("the admin port is open by default")
	}
	objects := render(t, leastValues, `{serviceMonitor: {enabled: true}, networkPolicy: {adminFrom: [{podSelector: {matchLabels: {app: prometheus}}}]}}`)
	if peers, _ := adminPeers(objects); len(peers) != 1 {
		t.Errorf("the admin port is open to %v", peers)
	}

	// The operator's CRD is not at hand, so the API server cannot judge this object.
	monitor := decode[struct {
		Spec struct {
			Selector  metav1.LabelSelector
			Endpoints []struct{ Port string }
		}
	}](t, objects, "ServiceMonitor/quotaproxy").Spec
	selector := labels.SelectorFromSet(monitor.Selector.MatchLabels)
	admin, client := decode[corev1.Service](t, objects, "Service/quotaproxy-admin"), decode[corev1.Service](t, objects, "Service/quotaproxy")
	if !selector.Matches(labels.Set(admin.Labels)) || selector.Matches(labels.Set(client.Labels)) || monitor.Endpoints[0].Port != admin.Spec.Ports[0].Name {
		t.Errorf("the ServiceMonitor does not pick the admin port alone: %+v", monitor)
	}
}
