//go:build e2e

package kube

import (
	"context"
	"io"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// Client calls the API by path, much faster than kubectl. Bodies are YAML, replies
// are JSON, errors are Kubernetes status errors, and nothing is retried.
type Client struct{ rest *rest.RESTClient }

func newClient(t testing.TB, kubeconfig string) *Client {
	t.Helper()
	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	cfg.QPS, cfg.WarningHandler = -1, rest.NoWarnings{}
	client, err := rest.UnversionedRESTClientFor(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return &Client{client}
}

// Get reads an object or a list. The path may have a query.
func (c *Client) Get(path string) ([]byte, error) {
	return send(c.rest.Get(), path, "")
}

// Create posts a manifest to a collection or a subresource.
func (c *Client) Create(path, manifest string) error {
	_, err := send(c.rest.Post().SetHeader("Content-Type", runtime.ContentTypeJSON), path, manifest)
	return err
}

// Patch applies a merge patch.
func (c *Client) Patch(path, patch string) error {
	_, err := send(c.rest.Patch(types.MergePatchType), path, patch)
	return err
}

// Delete deletes an object. Options go in the path's query.
func (c *Client) Delete(path string) error {
	_, err := send(c.rest.Delete(), path, "")
	return err
}

// Stream opens a reply that does not end, such as a watch.
func (c *Client) Stream(ctx context.Context, path string) (io.ReadCloser, error) {
	return c.rest.Get().RequestURI(path).Stream(ctx)
}

func send(request *rest.Request, path, body string) ([]byte, error) {
	if body != "" {
		text, err := yaml.YAMLToJSON([]byte(body))
		if err != nil {
			return nil, err
		}
		request.Body(text)
	}
	result := request.RequestURI(path).MaxRetries(0).Timeout(etcdtest.Patience).Do(context.Background())
	reply, _ := result.Raw()
	return reply, result.Error()
}
