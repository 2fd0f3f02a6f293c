package kube

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// The names that a ResourceQuota gives our limits.
const (
	bytesResource corev1.ResourceName = "quotaproxy.io/etcd-bytes"
	keysResource  corev1.ResourceName = "quotaproxy.io/etcd-keys"
)

const (
	noFigure  = keyspace.NoLimit
	maxFigure = 1 << 60 // leaves room to add a reserve
)

// figures are our two entries of a resource list. Each may be noFigure.
type figures struct{ bytes, keys int64 }

// quota is what we keep of a ResourceQuota that names one of our resources.
type quota struct {
	name       types.NamespacedName
	version    string
	hard, used figures
	problem    string // why a figure under spec.hard is ignored
}

func parseFigure(list corev1.ResourceList, name corev1.ResourceName) (int64, error) {
	q, ok := list[name]
	if !ok {
		return noFigure, nil
	}
	// The float comes first because exact arithmetic on "1e999999999" does not end.
	if f := q.AsApproximateFloat64(); !(f >= 0 && f <= maxFigure) {
		return noFigure, fmt.Errorf("%s must be between 0 and 1Ei", name)
	}
	if q.IsZero() {
		return 0, nil
	}
	n := q.Value()
	if q.Cmp(*resource.NewQuantity(n, resource.DecimalSI)) != 0 {
		return noFigure, fmt.Errorf("%s must be a whole number, not %s", name, q.String())
	}
	return n, nil
}

func parseFigures(list corev1.ResourceList) (figures, error) {
	bytes, bytesErr := parseFigure(list, bytesResource)
	keys, keysErr := parseFigure(list, keysResource)
	return figures{bytes, keys}, errors.Join(bytesErr, keysErr)
}

// quotaStore is the reflector's store. It outlives connections, so that it
// holds the last limits while the API server is away.
type quotaStore struct {
	log     *zap.Logger
	changed atomic.Bool // since it was last cleared

	mu     sync.Mutex
	quotas map[types.NamespacedName]quota // nil until the first complete list
}

func newQuotaStore(log *zap.Logger) *quotaStore {
	return &quotaStore{log: log}
}

// all returns the quotas, and whether the API server has ever been listed.
func (s *quotaStore) all() ([]quota, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.quotas)), s.quotas != nil
}

func (s *quotaStore) get(name types.NamespacedName) (quota, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q, ok := s.quotas[name]
	return q, ok
}

// Replace takes a complete list.
func (s *quotaStore) Replace(objects []any, _ string) error {
	s.edit(func() {
		quotas := map[types.NamespacedName]quota{}
		for _, object := range objects {
			s.put(quotas, object.(*corev1.ResourceQuota))
		}
		s.quotas = quotas
	})
	return nil
}

// Add is Update.
func (s *quotaStore) Add(object any) error { return s.Update(object) }

// Update takes a ResourceQuota's new version.
func (s *quotaStore) Update(object any) error {
	s.edit(func() { s.put(s.quotas, object.(*corev1.ResourceQuota)) })
	return nil
}

// Delete forgets a ResourceQuota.
func (s *quotaStore) Delete(object any) error {
	s.edit(func() { delete(s.quotas, nameOf(object.(*corev1.ResourceQuota))) })
	return nil
}

// Resync has nothing to do.
func (s *quotaStore) Resync() error { return nil }

func (s *quotaStore) edit(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Store(true)
}

func (s *quotaStore) put(into map[types.NamespacedName]quota, object *corev1.ResourceQuota) {
	q := quota{name: nameOf(object), version: object.ResourceVersion}
	var err error
	if q.hard, err = parseFigures(object.Spec.Hard); err != nil {
		q.problem = err.Error()
		if s.quotas[q.name].problem != q.problem {
			s.log.Warn("ignoring an unusable ResourceQuota figure", zap.Stringer("resourcequota", q.name), zap.Error(err))
		}
	} else if q.hard == (figures{noFigure, noFigure}) {
		delete(into, q.name)
		return
	}
	q.used, _ = parseFigures(object.Status.Used) // an unusable figure is as good as none: it gets written
	into[q.name] = q
}

func nameOf(object *corev1.ResourceQuota) types.NamespacedName {
	return types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
}
