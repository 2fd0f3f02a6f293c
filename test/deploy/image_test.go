//go:build e2e

package deploy

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/quotaproxy/quotaproxy/test/harness"
)

// entrypointOf returns the program that an archive's image would run.
func entrypointOf(archive, tag string) ([]byte, error) {
	ref, err := name.NewTag(tag)
	if err != nil {
		return nil, err
	}
	image, err := tarball.ImageFromPath(archive, &ref)
	if err != nil {
		return nil, err
	}
	settings, err := image.ConfigFile()
	if err := errors.Join(err, validate.Image(image, validate.Fast)); err != nil {
		return nil, err
	}
	if settings.OS != runtime.GOOS || settings.Architecture != runtime.GOARCH {
		return nil, errors.New("the image is for " + settings.Platform().String())
	}
	flat := mutate.Extract(image)
	defer flat.Close()
	for files := tar.NewReader(flat); ; {
		header, err := files.Next()
		if err != nil {
			return nil, err
		}
		if "/"+header.Name == settings.Config.Entrypoint[0] && header.Mode == 0o755 {
			return io.ReadAll(files)
		}
	}
}

// checkImage has a program write its image, under the name in pod.yaml and the chart.
func checkImage(t *testing.T, program string) {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "image.tar")
	run(t, t.TempDir(), program, "image", "--output", archive)
	inside, err := entrypointOf(archive, "quotaproxy:local")
	if must(t, err); string(inside) != read(t, program) {
		t.Error("the image holds another program")
	}
	if run(t, t.TempDir(), program, "image") != read(t, archive) {
		t.Error("a second image, on standard output, differs")
	}
	wantText(t, read(t, shipped(t, "deploy/kubeadm/pod.yaml")), " image: quotaproxy:local\n")
}

func TestImageRefusesBadInput(t *testing.T) {
	t.Parallel()
	archive := write(t, filepath.Join(t.TempDir(), "image.tar"), "earlier")
	harness.Quotaproxy(t, "image", "--tag", "Two Words", "-o", archive).Fails(`"Two Words" is not an image's name`)
	wantText(t, read(t, archive), "earlier")
	harness.Quotaproxy(t, "image", "-o", filepath.Join(os.DevNull, "image.tar")).Fails("not a directory")
}
