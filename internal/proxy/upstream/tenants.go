package upstream

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/nap"
	"github.com/quotaproxy/quotaproxy/internal/proxy/certfile"
)

const (
	sweepInterval = time.Second
	maxNameLength = 255 - len(".crt") // what file systems allow
)

// tenants holds the identity of each caller that has a pair in the directory.
// Only names with a valid pair are kept, so callers cannot make it grow.
type tenants struct {
	cluster  *Cluster
	dir      string
	warnings rate.Sometimes

	mu     sync.RWMutex
	byName map[string]*identity
}

func newTenants(c *Cluster, dir string) (*tenants, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory", dir)
	}
	return &tenants{cluster: c, dir: dir, warnings: rate.Sometimes{Interval: 10 * time.Second}, byName: map[string]*identity{}}, nil
}

func (t *tenants) files(name string) (certFile, keyFile string) {
	return filepath.Join(t.dir, name+".crt"), filepath.Join(t.dir, name+".key")
}

func (t *tenants) identity(name string) (*identity, error) {
	t.mu.RLock()
	id := t.byName[name]
	t.mu.RUnlock()
	if id != nil {
		return id, nil
	}

	pair, err := t.load(name)
	if err != nil {
		t.warnings.Do(func() {
			t.cluster.log.Warn("refused a caller that has no identity in certs_dir", zap.String("cn", fmt.Sprintf("%.256q", name)), zap.Error(err))
		})
		// One text for every cause: the directory is none of the caller's business.
		return nil, status.Errorf(codes.PermissionDenied, "quotaproxy: no etcd identity for the certificate's CN %.256q", name)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byName[name] == nil {
		life, end := context.WithCancel(t.cluster.ctx)
		t.byName[name] = &identity{cluster: t.cluster, pair: pair, idle: idleTimeout, life: life, end: end}
	}
	return t.byName[name], nil
}

func (t *tenants) load(name string) (*certfile.Pair, error) {
	unsafe := func(r rune) bool { return r == '/' || r == '\\' || !unicode.IsPrint(r) }
	if name == "" || len(name) > maxNameLength || strings.ContainsFunc(name, unsafe) {
		return nil, errors.New("the CN cannot name a file")
	}
	certFile, keyFile := t.files(name)
	// The check also covers file systems that fold case, and a misplaced pair.
	return certfile.LoadPair(certFile, keyFile, func(cert *x509.Certificate) error {
		if cert.Subject.CommonName != name {
			return fmt.Errorf("the certificate's CN is %q, not %q", cert.Subject.CommonName, name)
		}
		return nil
	}, t.cluster.log)
}

// run retires the tenants whose files are gone. They must be gone at two sweeps
// in a row, so that a rotation that deletes and then writes cuts no stream.
func (t *tenants) run() {
	var suspects map[string]bool
	for nap.For(t.cluster.ctx, sweepInterval) {
		t.mu.RLock()
		known := maps.Clone(t.byName)
		t.mu.RUnlock()

		gone := map[string]bool{}
		for name, id := range known {
			if certFile, keyFile := t.files(name); !missing(certFile) && !missing(keyFile) {
				continue
			}
			if !suspects[name] {
				gone[name] = true
				continue
			}
			t.mu.Lock()
			delete(t.byName, name)
			t.mu.Unlock()
			id.retire()
			t.cluster.log.Info("a tenant's pair has left certs_dir; its calls are ended", zap.String("cn", name))
		}
		suspects = gone
	}
}

func missing(file string) bool {
	_, err := os.Stat(file)
	return errors.Is(err, fs.ErrNotExist)
}
