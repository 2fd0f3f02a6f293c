package kube

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr/funcr"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

const (
	dialTimeout    = 3 * time.Second
	requestTimeout = 30 * time.Second
	eventTimeout   = 5 * time.Second // others wait behind it
	fieldManager   = "quotaproxy"
)

// client reaches a few types of the core group. client-go's typed clients
// would link, and register at start-up, the types of every API group.
type client struct {
	rest   *rest.RESTClient
	http   *http.Client
	params runtime.ParameterCodec
}

// newClient reads the kubeconfig, or the pod's service account if path is empty.
func newClient(path string) (*client, error) {
	cfg, err := restConfig(path)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.ResourceQuota{}, &corev1.ResourceQuotaList{},
		&corev1.Namespace{}, &corev1.NamespaceList{}, &corev1.Event{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	cfg.APIPath, cfg.GroupVersion = "/api", &corev1.SchemeGroupVersion
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	cfg.UserAgent = fieldManager
	cfg.QPS = -1                           // the writers pace themselves
	cfg.WarningHandler = rest.NoWarnings{} // they would be our own webhook's
	cfg.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext

	c := &client{params: runtime.NewParameterCodec(scheme)}
	if c.http, err = rest.HTTPClientFor(cfg); err != nil {
		return nil, err
	}
	if c.rest, err = rest.RESTClientForConfigAndClient(cfg, c.http); err != nil {
		return nil, err
	}
	return c, nil
}

func restConfig(path string) (*rest.Config, error) {
	if path == "" {
		return rest.InClusterConfig()
	}
	// clientcmd's shortcuts would fall back to the service account if the file is still empty.
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, fmt.Errorf("read kubeconfig: %w", err)
	}
	cfg, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", path, err)
	}
	return cfg, nil
}

func (c *client) close() {
	utilnet.CloseIdleConnectionsFor(c.http.Transport)
}

func (c *client) get(resource string, options metav1.ListOptions) *rest.Request {
	// A retry inside the request would obey a Retry-After of up to 30 s.
	return c.rest.Get().Resource(resource).VersionedParams(&options, c.params).MaxRetries(0)
}

func (c *client) list(ctx context.Context, resource string, options metav1.ListOptions) (runtime.Object, error) {
	// Ask for the newest state: a lagging API server must not bring back old limits or labels.
	options.ResourceVersion = ""
	return c.get(resource, options).Timeout(requestTimeout).Do(ctx).Get()
}

func (c *client) watch(ctx context.Context, resource string, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return c.get(resource, options).Watch(ctx)
}

func (c *client) patchStatus(ctx context.Context, name types.NamespacedName, patch []byte) error {
	return c.rest.Patch(types.MergePatchType).
		Namespace(name.Namespace).Resource("resourcequotas").Name(name.Name).SubResource("status").
		Param("fieldManager", fieldManager).Body(patch).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
}

func (c *client) createEvent(ctx context.Context, event *corev1.Event) error {
	return c.rest.Post().Namespace(event.Namespace).Resource("events").Body(event).MaxRetries(0).Timeout(eventTimeout).Do(ctx).Error()
}

var klogRouted sync.Once

// routeKlog sends client-go's messages to log. klog is global, so the first caller decides.
func routeKlog(log *zap.Logger) {
	klogRouted.Do(func() {
		klog.SetLogger(funcr.New(func(_, text string) {
			log.Info("message from the Kubernetes client", zap.String("text", text))
		}, funcr.Options{}))
	})
}
