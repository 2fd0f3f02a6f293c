package kube

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func resourceQuota(namespace, name, bytes, keys string) *corev1.ResourceQuota {
	q := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	q.Spec.Hard = corev1.ResourceList{corev1.ResourcePods: resource.MustParse("10")}
	for name, figure := range map[corev1.ResourceName]string{bytesResource: bytes, keysResource: keys} {
		if figure != "" {
			q.Spec.Hard[name] = resource.MustParse(figure)
		}
	}
	return q
}

func namespaceRules(t *testing.T, settings keyspace.Settings, overrides ...keyspace.Override) *keyspace.Rules {
	t.Helper()
	rules, err := keyspace.Compile([]keyspace.Rule{{Name: "namespaces", Kubernetes: &keyspace.Kubernetes{}, Settings: settings, Overrides: overrides}})
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestNamespaceLimits(t *testing.T) {
	const none = keyspace.NoLimit
	rules := namespaceRules(t, keyspace.Settings{MaxBytes: new(int64(10 << 20))},
		keyspace.Override{Match: "large", Settings: keyspace.Settings{MaxBytes: new(int64(50 << 20))}})
	store := newQuotaStore(zap.NewNop())
	_ = store.Replace([]any{
		resourceQuota("several", "a", "3Mi", ""),
		resourceQuota("several", "b", "1.5Mi", "900"),
		resourceQuota("several", "c", "", "70"),
		resourceQuota("greedy", "a", "1Ti", "1M"),
		resourceQuota("large", "a", "1Ti", ""),
		resourceQuota("closed", "a", "0", ""),
		resourceQuota("half-usable", "a", "100m", "5"),
		resourceQuota("unusable", "a", "1e30", ""),
		resourceQuota("unrelated", "a", "", ""),
	}, "")
	quotas, _ := store.all()

	for name, test := range map[string]struct {
		cfg           config.APIServer
		greedy, large keyspace.NamespaceQuota
	}{
		"the cap is the file's limit for each namespace": {
			greedy: keyspace.NamespaceQuota{MaxBytes: 10 << 20, MaxKeys: 1e6},
			large:  keyspace.NamespaceQuota{MaxBytes: 50 << 20, MaxKeys: none},
		},
		"a configured cap replaces it": {
			cfg:    config.APIServer{MaxBytes: new(config.Size(20 << 20)), MaxKeys: new(int64(100))},
			greedy: keyspace.NamespaceQuota{MaxBytes: 20 << 20, MaxKeys: 100},
			large:  keyspace.NamespaceQuota{MaxBytes: 20 << 20, MaxKeys: none},
		},
	} {
		test.cfg.Rule = "namespaces"
		want := map[string]keyspace.NamespaceQuota{
			"namespaces/several":     {MaxBytes: 1536 << 10, MaxKeys: 70},
			"namespaces/closed":      {MaxBytes: 0, MaxKeys: none},
			"namespaces/half-usable": {MaxBytes: none, MaxKeys: 5},
			"namespaces/greedy":      test.greedy,
			"namespaces/large":       test.large,
		}
		if diff := cmp.Diff(want, namespaceLimits(quotas, test.cfg, rules)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestUnusableFigureIsLoggedOnce(t *testing.T) {
	for _, figure := range []string{"-1", "0.5", "100m", "2Ei", "1e30", "1e999999999"} {
		core, logs := observer.New(zap.WarnLevel)
		store := newQuotaStore(zap.New(core))
		object := resourceQuota("team-a", "storage", figure, "")
		_ = store.Replace([]any{object}, "")
		_ = store.Update(object)
		_ = store.Replace([]any{object}, "")
		if q, _ := store.get(nameOf(object)); q.hard.bytes != noFigure || logs.Len() != 1 {
			t.Errorf("%s: read as %d, logged %d times", figure, q.hard.bytes, logs.Len())
		}
	}
}

func TestStoreForgetsQuotas(t *testing.T) {
	store := newQuotaStore(zap.NewNop())
	if _, listed := store.all(); listed {
		t.Error("an empty store claims to be a list")
	}
	_ = store.Replace([]any{resourceQuota("a", "q", "1Mi", ""), resourceQuota("b", "q", "1Mi", "")}, "")
	_ = store.Replace([]any{resourceQuota("b", "q", "1Mi", ""), resourceQuota("c", "q", "1Mi", "")}, "")
	_ = store.Update(resourceQuota("b", "q", "", ""))
	_ = store.Delete(resourceQuota("c", "q", "1Mi", ""))
	if quotas, listed := store.all(); len(quotas) != 0 || !listed {
		t.Errorf("got %v, listed %v", quotas, listed)
	}
}
