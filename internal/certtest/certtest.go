// Package certtest is a certificate authority for tests.
package certtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// CA signs certificates. Its files last until the test ends.
type CA struct {
	File string // its own certificate, in PEM

	t    testing.TB
	root *Pair
}

// Pair is a certificate and its key, on disk and in memory.
type Pair struct {
	CertFile, KeyFile string
	Leaf              *x509.Certificate

	t   testing.TB
	key *ecdsa.PrivateKey
}

// NewCA makes an authority that is unrelated to any other.
func NewCA(t testing.TB) *CA {
	t.Helper()
	root := sign(t, nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test CA " + rand.Text()},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	})
	return &CA{File: root.CertFile, t: t, root: root}
}

// Issue signs a certificate that suits a client, and a server on loopback or
// on the extra hosts. commonName may be empty.
func (ca *CA) Issue(commonName string, hosts ...string) *Pair {
	ca.t.Helper()
	return sign(ca.t, ca.root, &x509.Certificate{
		Subject:     pkix.Name{CommonName: commonName, Organization: []string{"test"}},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    append([]string{"localhost"}, hosts...),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	})
}

// ClientTLS trusts this authority and presents pair, which may be nil.
func (ca *CA) ClientTLS(pair *Pair) *tls.Config {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}
	cfg.RootCAs.AddCert(ca.root.Leaf)
	if pair != nil {
		// Certificates would withhold a pair whose CA the server does not list.
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &tls.Certificate{Certificate: [][]byte{pair.Leaf.Raw}, PrivateKey: pair.key}, nil
		}
	}
	return cfg
}

// CopyTo writes the authority's certificate to file.
func (ca *CA) CopyTo(file string) {
	ca.t.Helper()
	write(ca.t, file, "CERTIFICATE", ca.root.Leaf.Raw)
}

// CopyTo writes the pair to other files, as a rotation does.
func (p *Pair) CopyTo(certFile, keyFile string) {
	p.t.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(p.key)
	if err != nil {
		p.t.Fatalf("encode key: %v", err)
	}
	write(p.t, certFile, "CERTIFICATE", p.Leaf.Raw)
	write(p.t, keyFile, "PRIVATE KEY", key)
}

// sign makes a key and has parent, or the key itself, certify it.
func sign(t testing.TB, parent *Pair, template *x509.Certificate) *Pair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatalf("generate key: %v", err)
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(48*time.Hour)
	if parent == nil {
		parent = &Pair{Leaf: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.key)
	if err != nil {
		t.Fatalf("sign certificate: %v", err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatalf("parse certificate: %v", err)
	}
	dir := t.TempDir()
	p := &Pair{CertFile: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key"), Leaf: leaf, t: t, key: key}
	p.CopyTo(p.CertFile, p.KeyFile)
	return p
}

func write(t testing.TB, file, kind string, der []byte) {
	t.Helper()
	if err := os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
		t.Fatal(err)
	}
}
