// Package image makes a container image of the running program, so that
// installing it needs no builder and no registry.
package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no file of public CAs
)

const (
	entrypoint = "/usr/local/bin/quotaproxy"
	user       = 65532
)

// Program returns the running program, if it can run in an image that holds nothing else.
func Program() ([]byte, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("the image holds the running program, and this one is for %s: run the one for Linux", runtime.GOOS)
	}
	// Its path may by now lead to another release.
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	return program, checkStatic(program)
}

func checkStatic(program []byte) error {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err == nil && slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errors.New(`this program needs the C library, which the image lacks: build it with "make install", or with CGO_ENABLED=0`)
	}
	return err
}

// Write writes an archive that "ctr images import" and "docker load" accept.
// The same program and tag give the same bytes.
func Write(w io.Writer, program []byte, tag string) error {
	ref, err := name.NewTag(tag)
	if err != nil {
		return fmt.Errorf("%q is not an image's name, like quotaproxy:local: %w", tag, err)
	}
	files, err := filesOf(program)
	if err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }, tarball.WithCompressedCaching)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint:   []string{entrypoint},
			Cmd:          []string{"serve", "--config", "/etc/quotaproxy/quotaproxy.yaml"},
			Env:          []string{"PATH=/usr/local/bin", "XDG_STATE_HOME=/var/lib"},
			User:         fmt.Sprintf("%d:%d", user, user),
			ExposedPorts: map[string]struct{}{"23790/tcp": {}, "23791/tcp": {}},
			Labels:       map[string]string{"org.opencontainers.image.licenses": "Apache-2.0"},
		},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	return tarball.Write(ref, image, w)
}

func filesOf(program []byte) ([]byte, error) {
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	var err error
	for _, header := range []tar.Header{
		{Name: "tmp/", Uid: user, Gid: user}, // for the etcd that "demo" embeds
		{Name: "var/"}, {Name: "var/lib/"}, {Name: "var/lib/quotaproxy/", Uid: user, Gid: user},
		{Name: "usr/"}, {Name: "usr/local/"}, {Name: "usr/local/bin/"},
		{Name: entrypoint[1:], Size: int64(len(program))},
	} {
		header.Mode = 0o755
		err = cmp.Or(err, w.WriteHeader(&header))
	}
	_, short := w.Write(program)
	err = cmp.Or(err, short, w.Close())
	return files.Bytes(), err
}
