package kubeadm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/quotaproxy/quotaproxy/deploy"
)

// api is this node's own kube-apiserver, as the administrator. admin.conf may
// name a load balancer, behind which another node would answer.
type api struct {
	node     Node
	manifest manifest
	client   *rest.RESTClient
	// broken is why there is no client. An uninstall must go on without one.
	broken error
}

// url is the address that kubeadm put in the API server's certificate.
func (m manifest) url() string { return "https://" + m.annotation(endpointAnnotation) }

func (n Node) connect(m manifest) api {
	a := api{node: n, manifest: m}
	if m.annotation(endpointAnnotation) == "" {
		a.broken = fmt.Errorf("%s lacks kubeadm's annotation %s", m.path, endpointAnnotation)
		return a
	}
	cfg, err := clientcmd.BuildConfigFromFlags(m.url(), n.path(adminKubeconfig))
	if err == nil {
		scheme := runtime.NewScheme()
		metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
		cfg.NegotiatedSerializer, cfg.WarningHandler = serializer.NewCodecFactory(scheme).WithoutConversion(), rest.NoWarnings{}
		cfg.QPS, cfg.Timeout = -1, attemptTimeout
		a.client, err = rest.UnversionedRESTClientFor(cfg)
	}
	a.broken = err
	return a
}

func (a api) ready(ctx context.Context) error {
	if a.broken != nil {
		return a.broken
	}
	body, err := a.client.Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx)
	if failed := slices.DeleteFunc(strings.Split(string(body), "\n"), func(line string) bool { return !strings.HasPrefix(line, "[-]") }); len(failed) > 0 {
		return errors.New(strings.Join(failed, "; "))
	}
	return err
}

// isRejection reports whether the API is there, but it and the client do not accept each other.
func isRejection(err error) bool {
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return distrusted || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)
}

// await waits until a kube-apiserver that takes the route is ready.
func (a api) await(ctx context.Context, r route) error {
	if a.broken != nil {
		return a.broken
	}
	// The last flag tells it from that of a hosted cluster on this node.
	args := []string{"--etcd-servers=" + r.Servers, "--client-ca-file=" + a.manifest.flag("client-ca-file")}
	err := await(ctx, a.node.Timeout, func(ctx context.Context) error {
		if !running(args) {
			return fmt.Errorf("none runs with %s; is the kubelet running?", args[0])
		}
		return a.ready(ctx)
	})
	if err != nil {
		return fmt.Errorf("kube-apiserver did not become ready: %w", err)
	}
	return nil
}

func get[T any](ctx context.Context, request *rest.Request) (object T, err error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return object, err
	}
	body, _ := result.Raw()
	return object, json.Unmarshal(body, &object)
}

// otherProxies returns the proxy's pods on the other nodes.
func (a api) otherProxies(ctx context.Context) (others []corev1.Pod, _ error) {
	// The kubelet makes kube-apiserver's mirror pod anew after a switch, and that says which node this is.
	err := await(ctx, a.node.Timeout, func(ctx context.Context) error {
		pods, err := get[corev1.PodList](ctx, a.client.Get().AbsPath("/api/v1/namespaces/kube-system/pods").
			Param("labelSelector", "tier=control-plane,component in (kube-apiserver,quotaproxy)"))
		i := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.Annotations[endpointAnnotation] == a.manifest.annotation(endpointAnnotation)
		})
		if i < 0 {
			return cmp.Or(err, errors.New("the API lists no kube-apiserver pod of this node"))
		}
		here := pods.Items[i].Spec.NodeName
		others = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Labels["component"] != "quotaproxy" || pod.Spec.NodeName == here })
		return nil
	})
	return others, err
}

// objectPath returns where the API keeps one of the objects in deploy.
func objectPath(object string) string {
	var head metav1.PartialObjectMetadata
	_ = yaml.Unmarshal([]byte(object), &head) // the text is built in
	return "/apis/" + head.APIVersion + "/" + strings.ToLower(head.Kind) + "s/" + head.Name
}

func objectsOf(text string) []string { return strings.Split(text, "\n---\n") }

func (a api) apply(ctx context.Context, text string) error {
	for _, object := range objectsOf(text) {
		if err := a.client.Patch(types.ApplyPatchType).AbsPath(objectPath(object)).
			Param("fieldManager", "quotaproxy").Param("force", "true").Body([]byte(object)).Do(ctx).Error(); err != nil {
			return err
		}
	}
	return nil
}

// registerWebhook adds to the certificates that are trusted, since nodes may each have their own.
func (a api) registerWebhook(ctx context.Context, address string, trusted []byte) error {
	type registration struct {
		Webhooks []struct{ ClientConfig struct{ CABundle []byte } }
	}
	now, err := get[registration](ctx, a.client.Get().AbsPath(objectPath(deploy.Webhook)))
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	var bundle []byte
	if len(now.Webhooks) > 0 {
		bundle = now.Webhooks[0].ClientConfig.CABundle
	}
	if !bytes.Contains(bundle, trusted) {
		bundle = joinPEM(bundle, trusted)
	}
	return a.apply(ctx, strings.NewReplacer(webhookListen, address, "CA_BUNDLE", base64.StdEncoding.EncodeToString(bundle)).Replace(deploy.Webhook))
}

func (a api) deleteObjects(ctx context.Context) error {
	for _, object := range append(objectsOf(deploy.Webhook), objectsOf(deploy.RBAC)...) {
		if err := a.client.Delete().AbsPath(objectPath(object)).Do(ctx).Error(); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
