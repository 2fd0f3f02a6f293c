// Package certfile keeps certificates in step with their files.
//
// A pair is a certificate and its private key; a pool is a set of CAs. Both
// read their files at each use, which is once a TLS handshake and costs far
// less than the handshake. That needs no watcher, and works however the files
// are replaced: in place, by rename, or by Kubernetes' swap of a symlink.
// Files that are missing, half written or unacceptable leave the last good
// contents in use.
package certfile

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"
)

// Files holds what some files said when they were last valid.
type Files[T any] struct {
	paths []string
	parse func(contents [][]byte) (*T, error)
	log   *zap.Logger

	mu       sync.Mutex
	value    *T
	contents [][]byte // what value was parsed from
	problem  string   // the last error logged, so that each is logged once
}

// Pair is a certificate with its key.
type Pair = Files[tls.Certificate]

// Pool is a set of CA certificates.
type Pool = Files[x509.CertPool]

// LoadPair reads a pair. accept, if not nil, must approve of the certificate,
// now and at every reload.
func LoadPair(certFile, keyFile string, accept func(*x509.Certificate) error, log *zap.Logger) (*Pair, error) {
	if certFile == "" || keyFile == "" {
		return nil, errors.New("a certificate and its key must be given together")
	}
	return load(log, []string{certFile, keyFile}, func(contents [][]byte) (*tls.Certificate, error) {
		if cutShort(contents[0]) {
			return nil, errCutShort
		}
		pair, err := tls.X509KeyPair(contents[0], contents[1])
		if err != nil || accept == nil {
			return &pair, err
		}
		leaf, err := x509.ParseCertificate(pair.Certificate[0])
		if err != nil {
			return nil, err
		}
		return &pair, accept(leaf)
	})
}

// LoadPool reads a file of one or more CA certificates.
func LoadPool(file string, log *zap.Logger) (*Pool, error) {
	return load(log, []string{file}, func(contents [][]byte) (*x509.CertPool, error) {
		if cutShort(contents[0]) {
			return nil, errCutShort
		}
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(contents[0]) {
			return nil, errors.New("no PEM certificate found")
		}
		return pool, nil
	})
}

var errCutShort = errors.New("the last PEM block is incomplete")

// cutShort spots a bundle that ends inside a block. The standard parsers would
// take the blocks before it and silently lose a CA or an intermediate.
func cutShort(data []byte) bool {
	for {
		block, rest := pem.Decode(data)
		if block == nil {
			return bytes.Contains(rest, []byte("-----BEGIN"))
		}
		data = rest
	}
}

func load[T any](log *zap.Logger, paths []string, parse func([][]byte) (*T, error)) (*Files[T], error) {
	f := &Files[T]{paths: paths, parse: parse, log: log}
	if _, err := f.read(); err != nil {
		return nil, err
	}
	return f, nil
}

// Current returns what the files hold now, or else what they last validly held.
func (f *Files[T]) Current() *T {
	f.mu.Lock()
	defer f.mu.Unlock()
	changed, err := f.read()
	if err != nil {
		if f.problem != err.Error() {
			f.problem = err.Error()
			f.log.Warn("cannot reload TLS files; the previous ones stay in use", zap.Error(err))
		}
		return f.value
	}
	f.problem = ""
	if changed {
		f.log.Info("reloaded TLS files", zap.Strings("files", f.paths))
	}
	return f.value
}

func (f *Files[T]) read() (changed bool, err error) {
	contents := make([][]byte, len(f.paths))
	for i, path := range f.paths {
		if contents[i], err = os.ReadFile(path); err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(contents, f.contents, bytes.Equal) {
		return false, nil
	}
	value, err := f.parse(contents)
	if err != nil {
		return false, fmt.Errorf("%s: %w", strings.Join(f.paths, " and "), err)
	}
	f.value, f.contents = value, contents
	return true, nil
}
