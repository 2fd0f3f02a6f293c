package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/ristretto/v2/z"
	"go.uber.org/zap"
)

const (
	blockBytes = 64 << 10
	// Writing out a table keeps a core in page faults, and holds up a collection
	// that needs to stop the world. A small one does so only briefly.
	memTableBytes = 1 << 20
	logBytes      = 2 * memTableBytes // badger's choice for a write-ahead log
)

var errLogDamaged = errors.New("another program has cut short or deleted its write-ahead log")

// badgerOptions suit a log that is written once and read once.
func badgerOptions(path string, log *zap.Logger) badger.Options {
	return badger.DefaultOptions(path).
		WithLogger(badgerLog{log.Sugar()}).
		WithMetricsEnabled(false).
		WithBypassLockGuard(true). // the data directory is locked
		WithDetectConflicts(false).
		WithSyncWrites(true).
		WithMemTableSize(memTableBytes).
		WithNumMemtables(2).
		WithValueThreshold(2 * blockBytes). // nothing goes to the value log
		WithValueLogFileSize(1 << 20).
		WithCompression(options.None).
		WithBlockCacheSize(0).
		WithNumCompactors(0).
		WithNumLevelZeroTablesStall(math.MaxInt32)
}

// badgerLog keeps badger's messages at debug level. What matters in them comes
// back as an error.
type badgerLog struct{ *zap.SugaredLogger }

func (l badgerLog) Errorf(format string, args ...any)   { l.Debugf(format, args...) }
func (l badgerLog) Warningf(format string, args ...any) { l.Debugf(format, args...) }
func (l badgerLog) Infof(format string, args ...any)    { l.Debugf(format, args...) }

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
			return errors.New("it has tables of a kind that this quotaproxy does not write")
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

// secureLog makes the next write to the newest write-ahead log safe. badger maps
// it as a sparse file, and a page with no disk behind it would kill the process.
func secureLog(path string) error {
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range slices.Backward(entries) {
		if filepath.Ext(entry.Name()) != ".mem" || !generationFile.MatchString(entry.Name()) {
			continue
		}
		file, err := os.OpenFile(filepath.Join(path, entry.Name()), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err != nil || info.Size() != logBytes {
			return cmp.Or(err, errLogDamaged)
		}
		return allocate(file, logBytes)
	}
	return errLogDamaged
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
		case kind == ".mem" && info.Size() > logBytes:
			// badger ends the process if a log overflows its table.
			return false, fmt.Errorf("%s is larger than any that this quotaproxy writes", entry.Name())
		case kind == ".mem":
			unclosed = true
		}
	}
	return unclosed, nil
}
