package checkpoint

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// allocate makes the disk set aside a file's first size bytes, if it knows how.
func allocate(file *os.File, size int64) error {
	for {
		switch err := syscall.Fallocate(int(file.Fd()), 0, 0, size); {
		case err == nil, errors.Is(err, errors.ErrUnsupported):
			return nil
		case !errors.Is(err, syscall.EINTR):
			return &fs.PathError{Op: "allocate", Path: file.Name(), Err: err}
		}
	}
}
