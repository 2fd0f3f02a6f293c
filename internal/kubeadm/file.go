package kubeadm

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// file is what a path should hold. With nil data it should not exist.
type file struct {
	path string
	data []byte
	mode fs.FileMode // for a new file; one that exists keeps its own
}

// current returns what f's path holds now.
func (f file) current() file {
	f.data, _ = os.ReadFile(f.path)
	return f
}

// write replaces the file in one step. The temporary name begins with a dot,
// which keeps the kubelet from running it.
func (f file) write() error {
	if f.data == nil {
		if err := os.Remove(f.path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	dir := filepath.Dir(f.path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(f.path, f.data, f.mode, renameio.WithTempDir(dir))
}

type files []file

// changes returns the files that differ from the disk, and what would undo them.
func (all files) changes() (changed, undo files) {
	for _, f := range all {
		if now := f.current(); !bytes.Equal(now.data, f.data) {
			changed, undo = append(changed, f), append(undo, now)
		}
	}
	return changed, undo
}

func (all files) write() error {
	for _, f := range all {
		if err := f.write(); err != nil {
			return err
		}
	}
	return nil
}

// read returns what a path will hold once all are written.
func (all files) read(path string) ([]byte, error) {
	for _, f := range all {
		if f.path == path {
			return f.data, nil
		}
	}
	return os.ReadFile(path)
}

// String lists the paths for a step's text.
func (all files) String() string {
	var list strings.Builder
	for _, f := range all {
		list.WriteString("\n  " + f.path)
	}
	return list.String()
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
