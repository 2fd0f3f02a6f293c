package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/ristretto/v2/z"
)

// Formats 1 and 2 kept the head and the log's blocks in a generation: a badger
// database in a directory of its own. This file only reads and deletes those.

const memTableBytes = 1 << 20 // as they were written

// Only files with these names are ever deleted.
var generationFile = regexp.MustCompile(`^(\d+\.(sst|vlog|mem)|MANIFEST|MANIFEST-REWRITE|KEYREGISTRY|REWRITE-KEYREGISTRY|DISCARD|PROBE)$`)

// generations returns the paths of the generations in dir, newest first.
func generations(dir string) []string {
	names, _ := fs.Glob(os.DirFS(dir), fileName+"-"+strings.Repeat("[0-9]", 8))
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	slices.Reverse(names)
	return names
}

// removeGenerations deletes badger's files, and each directory that is then empty.
func removeGenerations(dir string) {
	for _, path := range generations(dir) {
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			if generationFile.MatchString(entry.Name()) {
				_ = os.Remove(filepath.Join(path, entry.Name()))
			}
		}
		_ = syscall.Rmdir(path)
	}
}

// readGeneration fails with fs.ErrNotExist if path holds no database.
func (s *Store) readGeneration(path string) (c contents, err error) {
	if _, err := os.Stat(filepath.Join(path, badger.ManifestFilename)); err != nil {
		return c, err
	}
	unclosed, err := tidyLogs(path)
	if err == nil && unclosed { // badger then writes a table
		err = s.dir.checkRoom(0)
	}
	if err != nil {
		return c, err
	}
	o := badger.DefaultOptions(path).WithReadOnly(!unclosed).WithLogger(nil).WithMetricsEnabled(false).
		WithBypassLockGuard(true). // the data directory is locked
		WithMemTableSize(memTableBytes).WithValueThreshold(2 * blockBytes).WithValueLogFileSize(1 << 20).
		WithCompression(options.None).WithBlockCacheSize(0).WithNumCompactors(0).WithNumLevelZeroTablesStall(math.MaxInt32)
	var db *badger.DB
	if err := guarded(func() (err error) {
		if err = checkTables(o); err == nil {
			db, err = badger.Open(o)
		}
		return err
	}); err != nil {
		return c, corrupt(err)
	}
	defer func() { _ = guarded(db.Close) }()
	err = guarded(func() error {
		return db.View(func(txn *badger.Txn) (err error) {
			c, err = readBlocks(txn)
			return err
		})
	})
	return c, err
}

func readBlocks(txn *badger.Txn) (contents, error) {
	appendValue := func(to, key []byte) ([]byte, error) {
		item, err := txn.Get(key)
		if err == nil {
			err = item.Value(func(value []byte) error { to = append(to, value...); return nil })
		}
		return to, err
	}
	stored, err := appendValue(nil, []byte("head"))
	if errors.Is(err, badger.ErrKeyNotFound) {
		return contents{}, errors.New("it has no complete save")
	}
	h, headErr := decodeHead(stored)
	if err := cmp.Or(err, headErr); err != nil {
		return contents{}, err
	}
	var log []byte
	for n := range h.Length {
		if log, err = appendValue(log, binary.BigEndian.AppendUint32([]byte("block"), n)); err != nil {
			return contents{}, corrupt(err)
		}
	}
	return readLog(h, bytes.NewReader(log), int64(len(log)))
}

// guarded turns a panic or a fault in a memory map into an error, and drops
// the stack traces that badger puts in both.
func guarded(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("badger panicked: %.200v", strings.TrimSpace(fmt.Sprint(r)))
		}
		if err != nil {
			if line, _, cut := strings.Cut(err.Error(), "\n"); cut {
				err = errors.New(line)
			}
		}
	}()
	return do()
}

// checkTables opens each table as badger will. badger does it in goroutines of
// its own, where a panic on a damaged file cannot be caught.
func checkTables(o badger.Options) error {
	file, err := os.Open(filepath.Join(o.Dir, badger.ManifestFilename))
	if err != nil {
		return err
	}
	defer file.Close()
	manifest, _, err := badger.ReplayManifestFile(file, o.ExternalMagicVersion, o)
	if err != nil {
		return err
	}
	for id, about := range manifest.Tables {
		if about.Level != 0 || about.Compression != options.None {
			return errors.New("it has tables of a kind that quotaproxy never wrote")
		}
		if err := checkTable(table.NewFilename(id, o.Dir)); err != nil {
			return err
		}
	}
	return nil
}

func checkTable(path string) error {
	mapped, err := z.OpenMmapFile(path, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = mapped.Close(-1) }()
	t, err := table.OpenTable(mapped, table.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	return t.VerifyChecksum()
}

// tidyLogs reports whether the database has write-ahead logs to replay, which
// means that it was not closed.
func tidyLogs(path string) (unclosed bool, err error) {
	entries, err := os.ReadDir(path)
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		kind := filepath.Ext(entry.Name())
		if kind != ".mem" && kind != ".vlog" || !generationFile.MatchString(entry.Name()) {
			continue
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return false, err
		case info.Size() == 0:
			// A kill while badger creates or deletes a log leaves it empty, and
			// badger then refuses to open.
			if err := os.Remove(filepath.Join(path, entry.Name())); err != nil {
				return false, err
			}
		case kind == ".mem" && info.Size() > 2*memTableBytes:
			// badger ends the process if a log overflows its table.
			return false, fmt.Errorf("%s is larger than any that quotaproxy wrote", entry.Name())
		case kind == ".mem":
			unclosed = true
		}
	}
	return unclosed, nil
}
