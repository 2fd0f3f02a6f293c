// Package deploy holds the manifests that "quotaproxy kubeadm install" starts from.
package deploy

import _ "embed" // for the files below

// Pod is the static pod.
//
//go:embed kubeadm/pod.yaml
var Pod string

// RBAC is the proxy's rights in the cluster.
//
//go:embed kubeadm/rbac.yaml
var RBAC string

// Webhook is the webhook's registration.
//
//go:embed kubeadm/webhook.yaml
var Webhook string
