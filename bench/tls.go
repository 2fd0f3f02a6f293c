package main

import (
	"crypto/tls"
	"errors"
	"net/http"
	"os"

	"k8s.io/client-go/util/cert"
)

// certificate is served by every program of a lab that has one. Its file is also the CA bundle.
type certificate struct {
	certFile, keyFile string
	client            *tls.Config
}

func (l *lab) newCertificate() (*certificate, error) {
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return nil, err
	}
	roots, err := cert.NewPoolFromBytes(chain)
	c := &certificate{certFile: l.newPath("crt"), keyFile: l.newPath("key"), client: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	return c, errors.Join(err, os.WriteFile(c.certFile, chain, 0o600), os.WriteFile(c.keyFile, key, 0o600))
}

// url names a client port of etcd or of a proxy.
func (l *lab) url(address string) string {
	if l.secure != nil {
		return "https://" + address
	}
	return "http://" + address
}

// web returns a client with connections of its own.
func (l *lab) web() *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: l.secure.client.Clone(), ForceAttemptHTTP2: true, DisableCompression: true}}
}
