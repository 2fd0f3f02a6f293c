package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/util/keyutil"
)

const (
	kubeClients   = 32
	listedObjects = 500
	listClients   = 4
)

// controlPlane is a kube-apiserver on a path.
type controlPlane struct {
	*path
	apiServer  *process
	url, token string
	client     *http.Client
}

// openControlPlanes is the one place with TLS on every hop, and with fsync.
func (l *lab) openControlPlanes(routes ...route) (planes []*controlPlane, err error) {
	if l.secure, err = l.newCertificate(); err != nil {
		return nil, err
	}
	paths, err := l.openEach(routes)
	if err != nil {
		return nil, err
	}
	for _, p := range paths {
		plane, err := l.startAPIServer(p)
		if err != nil {
			return nil, err
		}
		planes = append(planes, plane)
	}
	for _, plane := range planes {
		if err := l.prepare(plane); err != nil {
			return nil, err
		}
	}
	return planes, nil
}

func benchKubernetes(l *lab) error {
	planes, err := l.openControlPlanes(append([]route{direct, quotaproxy}, l.otherBuilds()...)...)
	if err != nil {
		return err
	}
	// A slice must span several of the API server's collections.
	l.slice, l.rounds = 10*l.slice, 2*l.fewRounds()
	table("Objects of 4 KiB through kube-apiserver", "Work", "Path", "Requests/s", "× direct", "p50, ms", "p99, ms", "kube-apiserver's CPU, µs", "etcd's", "The proxy's")
	for _, w := range []struct {
		name            string
		clients, rounds int
		send            func(*controlPlane, context.Context) error
	}{
		{"Create, 32 clients", kubeClients, l.rounds, func(c *controlPlane, ctx context.Context) error { return c.create(ctx, "default", "ConfigMap") }},
		{"List of 500 from etcd, 4 clients", listClients, l.rounds / 2, func(c *controlPlane, ctx context.Context) error { return c.list(ctx, "secrets") }},
		{"List of 500 from the watch cache, 4 clients", listClients, l.rounds / 2, func(c *controlPlane, ctx context.Context) error { return c.list(ctx, "configmaps") }},
	} {
		l.rounds = w.rounds
		serverMicros := make([]sample, len(planes))
		measure := func(i int) (slice, error) {
			before := planes[i].apiServer.cpu()
			s, err := l.drive(planes[i].path, w.clients, func(ctx context.Context, _ *client) error { return w.send(planes[i], ctx) })
			serverMicros[i] = append(serverMicros[i], micros(planes[i].apiServer.cpu()-before)/float64(s.count))
			return s, err
		}
		all, err := l.alternate(len(planes), measure)
		if err != nil {
			return err
		}
		for i, s := range all {
			rate, pooled := s.each(slice.perSecond), s.pooled()
			row(w.name, string(planes[i].route), rate.median(0), rate.over(all[0].each(slice.perSecond)).spread(2),
				fmt.Sprintf("%.1f", pooled.p50()/1000), fmt.Sprintf("%.1f", pooled.p99()/1000),
				serverMicros[i][1:].median(0), s.each(slice.etcdMicros).median(0), s.each(slice.proxyMicros).median(0))
		}
		if err := l.profile(planes[1].path, w.name, func() error {
			_, err := measure(1)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) startAPIServer(p *path) (*controlPlane, error) {
	var address string
	if err := freeAddresses(&address); err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(address)
	c := &controlPlane{path: p, url: "https://" + address, token: rand.Text(), client: l.web()}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	keyFile, tokenFile := l.newPath("key"), l.newPath("tokens")
	if err := errors.Join(err, os.WriteFile(keyFile, signingKey, 0o600), os.WriteFile(tokenFile, []byte(c.token+",admin,1,system:masters\n"), 0o600)); err != nil {
		return nil, err
	}
	c.apiServer, err = l.start("kube-apiserver", nil, l.apiServer,
		"--etcd-servers="+l.url(p.address), "--etcd-cafile="+l.secure.certFile,
		"--bind-address="+host, "--advertise-address="+host, "--secure-port="+port,
		"--tls-cert-file="+l.secure.certFile, "--tls-private-key-file="+l.secure.keyFile,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--token-auth-file="+tokenFile, "--authorization-mode=RBAC", "--service-account-issuer="+c.url,
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
		"--watch-cache-sizes=secrets#0") // so that lists of Secrets reach etcd
	return c, err
}

// prepare waits for the API server, and creates what will be listed.
func (l *lab) prepare(c *controlPlane) error {
	for _, page := range []string{"/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-public"} {
		if err := l.await(c.apiServer, func() error { return c.call(l.ctx, http.MethodGet, page, nil, 0) }); err != nil {
			return err
		}
	}
	for range listedObjects {
		if err := errors.Join(c.create(l.ctx, "kube-public", "Secret"), c.create(l.ctx, "kube-public", "ConfigMap")); err != nil {
			return err
		}
	}
	return nil
}

// create sends protobuf, as controllers do. JSON would cost the API server more, and so hide the proxy.
func (c *controlPlane) create(ctx context.Context, namespace, kind string) error {
	kinds, name := metav1.TypeMeta{APIVersion: "v1", Kind: kind}, metav1.ObjectMeta{Name: strings.ToLower(rand.Text())}
	data := map[string][]byte{"data": make([]byte, largeValue)}
	var object runtime.Object = &corev1.ConfigMap{TypeMeta: kinds, ObjectMeta: name, BinaryData: data}
	if kind == "Secret" {
		object = &corev1.Secret{TypeMeta: kinds, ObjectMeta: name, Data: data}
	}
	var body strings.Builder
	if err := protobuf.NewSerializer(nil, nil).Encode(object, &body); err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, "/api/v1/namespaces/"+namespace+"/"+strings.ToLower(kind)+"s", strings.NewReader(body.String()), largeValue)
}

func (c *controlPlane) list(ctx context.Context, resource string) error {
	return c.call(ctx, http.MethodGet, "/api/v1/namespaces/kube-public/"+resource, nil, listedObjects*largeValue)
}

func (c *controlPlane) call(ctx context.Context, method, page string, body io.Reader, atLeast int64) error {
	request, err := http.NewRequestWithContext(ctx, method, c.url+page, body)
	if err != nil {
		return err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + c.token}, "Accept": {runtime.ContentTypeProtobuf}, "Content-Type": {runtime.ContentTypeProtobuf}}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	read, err := io.Copy(io.Discard, response.Body)
	if err == nil && (response.StatusCode > http.StatusCreated || read < atLeast) {
		err = fmt.Errorf("%s %s: %s, with %d bytes", method, page, response.Status, read)
	}
	return err
}
