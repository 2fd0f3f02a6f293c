package kube

import (
	"maps"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// namespaceStore is the reflector's store of Namespaces. It keeps all of their
// labels, so that a new rule needs no new list.
type namespaceStore struct {
	changed atomic.Bool // since it was last cleared

	mu  sync.Mutex
	all keyspace.Labels // nil until the first complete list
}

// labels returns the labels of these names, and whether the API server has ever been listed.
func (s *namespaceStore) labels(keys []string) (keyspace.Labels, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	labels := keyspace.Labels{}
	for namespace, set := range s.all {
		for _, key := range keys {
			if value, has := set[key]; has {
				if labels[namespace] == nil {
					labels[namespace] = map[string]string{}
				}
				labels[namespace][key] = value
			}
		}
	}
	return labels, s.all != nil
}

// Replace takes a complete list.
func (s *namespaceStore) Replace(objects []any, _ string) error {
	all := make(keyspace.Labels, len(objects))
	for _, object := range objects {
		namespace := object.(*corev1.Namespace)
		all[namespace.Name] = namespace.Labels
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = all
	s.changed.Store(true)
	return nil
}

// Add is Update.
func (s *namespaceStore) Add(object any) error { return s.Update(object) }

// Update takes a Namespace's new version.
func (s *namespaceStore) Update(object any) error {
	namespace := object.(*corev1.Namespace)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !maps.Equal(s.all[namespace.Name], namespace.Labels) {
		s.all[namespace.Name] = namespace.Labels
		s.changed.Store(true)
	}
	return nil
}

// Delete forgets a Namespace.
func (s *namespaceStore) Delete(object any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.all, object.(*corev1.Namespace).Name)
	s.changed.Store(true)
	return nil
}

// Resync has nothing to do.
func (s *namespaceStore) Resync() error { return nil }
