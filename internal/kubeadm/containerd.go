package kubeadm

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/image"
)

const (
	// This is how containerd spells a name that has no registry.
	repository     = "docker.io/library/quotaproxy"
	ownImagePrefix = repository + ":sha-"
)

// imageName differs for each program, even if their versions do not.
func imageName(program []byte) string {
	return fmt.Sprintf("%s%.6x", ownImagePrefix, sha256.Sum256(program))
}

func isOwnImage(name string) bool { return strings.HasPrefix(name, ownImagePrefix) }

func (n Node) images(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	return n.command(ctx, stdin, "ctr", append([]string{"-n", "k8s.io", "images"}, args...)...)
}

// listImages returns each name's digest.
func (n Node) listImages(ctx context.Context) (map[string]string, error) {
	table, err := n.images(ctx, nil, "ls")
	digests := map[string]string{}
	for row := range strings.Lines(table) {
		if cells := strings.Fields(row); len(cells) > 2 {
			digests[cells[0]] = cells[2]
		}
	}
	return digests, err
}

func (n Node) importImage(ctx context.Context, program []byte) error {
	var archive bytes.Buffer
	if err := image.Write(&archive, program, imageName(program)); err != nil {
		return err
	}
	_, err := n.images(ctx, &archive, "import", "-")
	return err
}

// pinImage keeps the kubelet from deleting an image that it could not pull again.
// It is a step of its own, since "import" takes no label in containerd 1.7.
func (n Node) pinImage(ctx context.Context, name string) error {
	_, err := n.images(ctx, nil, "label", name, "io.cri-containerd.pinned=pinned")
	return err
}

// removeImages also removes the ids under which containerd would keep their content.
func (n Node) removeImages(ctx context.Context, unwanted func(name string) bool) error {
	digests, err := n.listImages(ctx)
	var names, gone []string
	for name, digest := range digests {
		if unwanted(name) {
			names, gone = append(names, name), append(gone, digest)
		}
	}
	if names == nil {
		return err
	}
	for name, digest := range digests {
		if strings.HasPrefix(name, "sha256:") && slices.Contains(gone, digest) {
			names = append(names, name)
		}
	}
	_, err = n.images(ctx, nil, append([]string{"rm"}, names...)...)
	return err
}
