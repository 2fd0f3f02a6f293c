package kube

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestLocate(t *testing.T) {
	defined := func(key []byte) bool {
		return string(key) == "/c1/apiextensions.k8s.io/customresourcedefinitions/gateways.gateway.networking.k8s.io"
	}
	for _, test := range []struct{ group, resource, namespace, want string }{
		{"", "pods", "ns", "/c1/pods/ns/x"},
		{"", "services", "ns", "/c1/services/specs/ns/x"},
		{"", "endpoints", "ns", "/c1/services/endpoints/ns/x"},
		{"", "replicationcontrollers", "ns", "/c1/controllers/ns/x"},
		{"", "nodes", "", "/c1/minions/x"},
		{"", "namespaces", "x", "/c1/namespaces/x"},
		{"apps", "deployments", "ns", "/c1/deployments/ns/x"},
		{"events.k8s.io", "events", "ns", "/c1/events/ns/x"},
		{"networking.k8s.io", "ingresses", "ns", "/c1/ingress/ns/x"},
		{"apiregistration.k8s.io", "apiservices", "", "/c1/apiregistration.k8s.io/apiservices/x"},
		{"apiextensions.k8s.io", "customresourcedefinitions", "", "/c1/apiextensions.k8s.io/customresourcedefinitions/x"},
		{"gateway.networking.k8s.io", "gateways", "ns", "/c1/gateway.networking.k8s.io/gateways/ns/x"},
		{"", "bindings", "ns", ""},
		{"authorization.k8s.io", "localsubjectaccessreviews", "ns", ""},
		{"metrics.k8s.io", "pods", "ns", ""},
	} {
		at, ok := locate("/c1", metav1.GroupResource{Group: test.group, Resource: test.resource}, test.namespace, "x", defined)
		if string(at.key) != test.want || ok != (test.want != "") || at.custom != (test.resource == "gateways") {
			t.Errorf("%+v: got %q, custom %v, known %v", test, at.key, at.custom, ok)
		}
	}
}
