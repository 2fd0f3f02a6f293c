package kubeadm

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

// user is the proxy's name in the cluster, as in rbac.yaml.
const user = "quotaproxy"

// verify returns the first certificate of chain if one of roots vouches for it, and otherwise nil.
func verify(chain, roots []byte, host string, usage x509.ExtKeyUsage) *x509.Certificate {
	certs, err := cert.ParseCertsPEM(chain)
	if err != nil {
		return nil
	}
	options := x509.VerifyOptions{DNSName: host, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	options.Roots.AppendCertsFromPEM(roots)
	options.Intermediates.AppendCertsFromPEM(chain)
	if _, err := certs[0].Verify(options); err != nil {
		return nil
	}
	return certs[0]
}

func servesLoopback(chain, roots []byte) bool {
	return verify(chain, roots, "127.0.0.1", x509.ExtKeyUsageServerAuth) != nil
}

func joinPEM(a, b []byte) []byte {
	return bytes.TrimLeft(bytes.Join([][]byte{bytes.TrimSpace(a), b}, []byte("\n")), "\n")
}

// ownCertificate is for a node that has none of etcd's, as with an external etcd.
// Nobody would renew it, so it does not expire. It is good only for loopback.
func (n Node) ownCertificate() (files, error) {
	crt, key := file{n.path(ownCertFile), nil, 0o644}.current(), file{n.path(ownKeyFile), nil, 0o600}.current()
	_, err := tls.X509KeyPair(crt.data, key.data)
	if err != nil {
		crt.data, key.data, err = cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: "127.0.0.1", MaxAge: 100 * 365 * 24 * time.Hour})
	}
	return files{key, crt}, err
}

// bundleFile holds etcd's CA and the proxy's own certificate. Its directory is one that kube-apiserver mounts.
func (m manifest) bundleFile() string {
	return filepath.Join(filepath.Dir(m.flag("client-ca-file")), "quotaproxy-etcd-ca.crt")
}

// clusterCA returns nil on a node that does not have the CA's key.
func (m manifest) clusterCA() *tls.Certificate {
	path := m.flag("client-ca-file")
	if ca, err := tls.LoadX509KeyPair(path, strings.TrimSuffix(path, ".crt")+".key"); err == nil {
		return &ca
	}
	return nil
}

// kubeconfig has a certificate that lasts as long as the cluster's CA, since
// kubeadm would not renew it. It has no rights but those of rbac.yaml.
func (n Node) kubeconfig(m manifest, ca *tls.Certificate) (file, error) {
	roots, err := os.ReadFile(m.flag("client-ca-file"))
	if err != nil {
		return file{}, err
	}
	f, identity := file{n.path(kubeconfigFile), nil, 0o600}.current(), new(clientcmdapi.AuthInfo)
	if old, err := clientcmd.Load(f.data); err == nil && old.AuthInfos[user] != nil {
		identity = old.AuthInfos[user]
	}
	if leaf := verify(identity.ClientCertificateData, roots, "", x509.ExtKeyUsageClientAuth); leaf == nil || !leaf.NotAfter.Equal(ca.Leaf.NotAfter) {
		if identity, err = issue(ca); err != nil {
			return file{}, err
		}
	}
	f.data, err = clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{user: {Server: m.url(), CertificateAuthorityData: roots}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: identity},
		Contexts:       map[string]*clientcmdapi.Context{user: {Cluster: user, AuthInfo: user}},
		CurrentContext: user,
	})
	return f, err
}

func issue(ca *tls.Certificate) (*clientcmdapi.AuthInfo, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	signed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: user}, NotBefore: ca.Leaf.NotBefore, NotAfter: ca.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	certText, badCert := cert.EncodeCertificates(&x509.Certificate{Raw: signed})
	keyText, badKey := keyutil.MarshalPrivateKeyToPEM(key)
	return &clientcmdapi.AuthInfo{ClientCertificateData: certText, ClientKeyData: keyText}, errors.Join(badCert, badKey)
}

// credentials returns the files that the settings name and this command makes, and sets the route to the proxy.
func (in *installation) credentials() (made files, err error) {
	named := namedFiles(in.config)
	if slices.Contains(named, in.path(ownCertFile)) {
		if made, err = in.ownCertificate(); err != nil {
			return nil, err
		}
	}
	if ca := in.apiServer.clusterCA(); ca != nil && slices.Contains(named, in.path(kubeconfigFile)) {
		kubeconfig, err := in.kubeconfig(in.apiServer, ca)
		if err != nil {
			return nil, err
		}
		made = append(made, kubeconfig)
	}
	in.proxied = route{schemeOf(in.config.TLS) + "://" + listener.Reachable(in.config.Listen), in.direct.CAFile}
	// The bundle keeps etcd's CA, for --etcd-servers-overrides and for a way back by hand.
	if trusted := in.trust(made, in.config.TLS.CertFile); in.etcdCA != nil && !bytes.Equal(trusted, in.etcdCA) {
		in.proxied.CAFile = in.apiServer.bundleFile()
		made = append(made, file{in.proxied.CAFile, joinPEM(in.etcdCA, trusted), 0o644})
	}
	return made, nil
}

// trust returns what kube-apiserver must trust to accept one of the proxy's certificates.
func (in *installation) trust(made files, certFile string) []byte {
	chain, _ := made.read(certFile) // makePod names a file that is missing
	if verify(chain, in.etcdCA, "", x509.ExtKeyUsageServerAuth) != nil {
		return in.etcdCA
	}
	return chain
}
