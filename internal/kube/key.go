package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// builtInGroups are the API groups that kube-apiserver stores under the bare
// name of the resource. The reviews of authentication.k8s.io and
// authorization.k8s.io store nothing.
var builtInGroups = map[string]bool{
	"": true, "apps": true, "autoscaling": true, "batch": true, "policy": true,
	"admissionregistration.k8s.io": true,
	"certificates.k8s.io":          true,
	"coordination.k8s.io":          true,
	"discovery.k8s.io":             true,
	"events.k8s.io":                true,
	"flowcontrol.apiserver.k8s.io": true,
	"internal.apiserver.k8s.io":    true,
	"lifecycle.k8s.io":             true,
	"networking.k8s.io":            true,
	"node.k8s.io":                  true,
	"rbac.authorization.k8s.io":    true,
	"resource.k8s.io":              true,
	"scheduling.k8s.io":            true,
	"storage.k8s.io":               true,
	"storagemigration.k8s.io":      true,
}

const definitionsPath = "apiextensions.k8s.io/customresourcedefinitions"

// spellings are the built-in resources whose keys differ from their names. An
// empty spelling marks one that has no key.
var spellings = map[metav1.GroupResource]string{
	{Resource: "bindings"}:               "",
	{Resource: "componentstatuses"}:      "",
	{Resource: "endpoints"}:              "services/endpoints",
	{Resource: "nodes"}:                  "minions",
	{Resource: "replicationcontrollers"}: "controllers",
	{Resource: "services"}:               "services/specs",

	{Group: "networking.k8s.io", Resource: "ingresses"}:                    "ingress",
	{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}: definitionsPath,
	{Group: "apiregistration.k8s.io", Resource: "apiservices"}:             "apiregistration.k8s.io/apiservices",
}

// location is where and how the API server stores an object.
type location struct {
	key    []byte
	custom bool // a custom resource: JSON or CBOR, not protobuf
}

// locate returns an object's location, or false if it is not known to be kept
// in this etcd. exists reports whether etcd holds a key. A resource counts as
// custom only if its definition is there: any other belongs to an aggregated
// API server, which has storage of its own or none.
func locate(prefix string, resource metav1.GroupResource, namespace, name string, exists func(key []byte) bool) (location, bool) {
	var at location
	path, spelled := spellings[resource]
	switch {
	case spelled:
	case exists([]byte(prefix + "/" + definitionsPath + "/" + resource.Resource + "." + resource.Group)):
		path, at.custom = resource.Group+"/"+resource.Resource, true
	case builtInGroups[resource.Group]:
		path = resource.Resource
	}
	if path == "" {
		return location{}, false
	}
	// A review of a Namespace gives its name as its namespace too.
	if namespace != "" && path != "namespaces" {
		path += "/" + namespace
	}
	at.key = []byte(prefix + "/" + path + "/" + name)
	return at, true
}
