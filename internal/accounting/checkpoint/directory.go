package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// minFreeBytes is left to other programs, since the disk may be etcd's too.
const minFreeBytes = 32 << 20

var errFull = errors.New("the disk is full")

// directory is the data directory.
type directory struct {
	path      string
	lock      *os.File // the directory itself, so that no lock file can be lost or damaged
	freeBytes func(path string) (int64, error)
}

// hold creates and locks the directory, again if it has been deleted.
func (d *directory) hold() error {
	if d.lock != nil {
		held, heldErr := d.lock.Stat()
		if now, err := os.Stat(d.path); err == nil && heldErr == nil && os.SameFile(held, now) {
			return nil
		}
		d.release()
	}
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	dir, err := os.Open(d.path)
	if err != nil {
		return err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = dir.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return fmt.Errorf("%s: %w; give each replica its own data_dir", d.path, ErrLocked)
		}
		return fmt.Errorf("lock %s: %w", d.path, err)
	}
	d.lock = dir
	// A directory that others use keeps its mode; the files are private anyway.
	if _, err := dir.ReadDir(1); err != nil {
		_ = dir.Chmod(0o700)
	}
	return nil
}

func (d *directory) release() {
	if d.lock != nil {
		_ = d.lock.Close()
		d.lock = nil
	}
}

// checkRoom fails with errFull unless the disk can spare size bytes.
func (d *directory) checkRoom(size int64) error {
	free, err := d.freeBytes(d.path)
	if need := size + minFreeBytes; err == nil && free < need {
		return fmt.Errorf("%w: %s has %s free, and a checkpoint needs %s", errFull, d.path, keyspace.FormatSize(free), keyspace.FormatSize(need))
	}
	return err
}

func freeBytes(path string) (int64, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(min(float64(stat.Bavail)*float64(stat.Bsize), 1<<62)), nil
}
