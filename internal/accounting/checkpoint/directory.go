package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	// minFreeBytes is several times what badger may write after one check for room.
	minFreeBytes = 32 << 20
	// closeFreeBytes is what closing a generation needs. It is lower, so that one
	// which has itself used up the room can still be closed and deleted.
	closeFreeBytes = 8 << 20
)

var errFull = errors.New("the disk is full")

const (
	generationFormat = "quotaproxy-checkpoint-%08d"
	probeFile        = "PROBE"
)

// Only files with these names, in directories with these names, are ever deleted.
var (
	generationName = regexp.MustCompile(`^quotaproxy-checkpoint-(\d{8})$`)
	generationFile = regexp.MustCompile(`^(\d+\.(sst|vlog|mem)|MANIFEST|MANIFEST-REWRITE|KEYREGISTRY|REWRITE-KEYREGISTRY|DISCARD|` + probeFile + `)$`)
)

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
	// A directory that others use keeps its mode; generations are private anyway.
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

func (d *directory) generationPath(number int) string {
	return filepath.Join(d.path, fmt.Sprintf(generationFormat, number))
}

// generations returns the numbers of the generations on disk, newest first.
func (d *directory) generations() ([]int, error) {
	entries, err := os.ReadDir(d.path)
	var numbers []int
	for _, entry := range entries {
		if match := generationName.FindStringSubmatch(entry.Name()); match != nil && entry.IsDir() {
			number, _ := strconv.Atoi(match[1])
			numbers = append(numbers, number)
		}
	}
	slices.Reverse(numbers)
	return numbers, err
}

// checkFree fails with errFull unless the disk has need bytes free.
func (d *directory) checkFree(need int64) error {
	free, err := d.freeBytes(d.path)
	if err == nil && free < need {
		return fmt.Errorf("%w: %s has %s free, and a checkpoint needs %s", errFull, d.path, keyspace.FormatSize(free), keyspace.FormatSize(need))
	}
	return err
}

// checkRoom fails unless badger can write in path, with need bytes free.
func (d *directory) checkRoom(path string, need int64) error {
	if err := d.checkFree(need); err != nil {
		return err
	}
	// A write also finds a read-only disk, a used-up quota and a lack of inodes.
	probe := filepath.Join(path, probeFile)
	err := os.WriteFile(probe, []byte{0}, 0o600)
	_ = os.Remove(probe)
	return err
}

func freeBytes(path string) (int64, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(min(float64(stat.Bavail)*float64(stat.Bsize), 1<<62)), nil
}

// diskUse returns the space that a generation takes, or 0 if there is none.
// Some of its files are sparse.
func diskUse(path string) (bytes int64) {
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		var stat syscall.Stat_t
		if generationFile.MatchString(entry.Name()) && syscall.Lstat(filepath.Join(path, entry.Name()), &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	return bytes
}

// removeGeneration deletes badger's files, and the directory if that empties it.
func removeGeneration(path string) error {
	// Without its manifest, a half-deleted generation is passed over in silence.
	_ = os.Remove(filepath.Join(path, "MANIFEST"))
	entries, err := os.ReadDir(path)
	foreign := false
	for _, entry := range entries {
		if entry.Type().IsRegular() && generationFile.MatchString(entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(path, entry.Name())))
		} else {
			foreign = true
		}
	}
	if err != nil || foreign {
		return err
	}
	return os.Remove(path)
}
