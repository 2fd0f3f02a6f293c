package kubeadm

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
)

// A node may have been set up by hand from the files in deploy/kubeadm. It then
// has no keeper, and its cluster may have the flag in kubeadm's own configuration.

// handImage is the name in pod.yaml.
const handImage = repository + ":local"

// usesHandImage reports whether the pod on the node runs pod.yaml's image. If
// not, an image of that name is someone else's, such as a Helm release's.
func (n Node) usesHandImage() bool {
	m, err := n.readManifest(podManifest)
	if err != nil {
		return false
	}
	containers := m.get("spec", "containers").Content
	return len(containers) > 0 && strings.HasSuffix(handImage, "/"+member(containers[0], "image").Value)
}

// byHand reports whether a pod of the proxy is not this command's, so that its node has no keeper.
func byHand(pod corev1.Pod) bool {
	return !slices.ContainsFunc(pod.Spec.Containers[0].Env, func(v corev1.EnvVar) bool { return v.Name == revisionVariable })
}

// forgetFlag takes the proxy out of kubeadm's ClusterConfiguration, where an
// install by hand put it, and reports whether it was there.
func (a api) forgetFlag(ctx context.Context, isProxy func(string) bool) (bool, error) {
	const path, key, flag = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config", "ClusterConfiguration", "etcd-servers"
	stored, err := get[corev1.ConfigMap](ctx, a.client.Get().AbsPath(path))
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	d, err := parseDocument([]byte(stored.Data[key]))
	if err != nil {
		return false, fmt.Errorf("kubeadm-config: %w", err)
	}
	args := d.get("apiServer", "extraArgs")
	before := len(args.Content)
	if isProxy(member(args, flag).Value) { // v1beta3 has a map, and v1beta4 a list
		remove(args, flag)
	}
	args.Content = slices.DeleteFunc(args.Content, func(arg *yaml.Node) bool {
		return member(arg, "name").Value == flag && isProxy(member(arg, "value").Value)
	})
	if len(args.Content) == before {
		return false, nil
	}
	text, err := d.bytes(true)
	if err != nil {
		return false, err
	}
	stored.Data[key] = string(text)
	body, err := json.Marshal(stored)
	if err != nil {
		return false, err
	}
	return true, a.client.Put().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
}
