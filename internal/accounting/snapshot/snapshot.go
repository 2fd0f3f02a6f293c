// Package snapshot reads the keys of an etcd database file, with no etcd
// running: a snapshot, or member/snap/db of a stopped member.
//
// The file holds every revision since the last compaction. A key's newest one
// is live, unless it is a delete. All the others are old: they count toward no
// quota, but take room until etcd compacts them.
package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/protowalk"
)

const (
	// lockTimeout is short because etcd holds its lock for as long as it runs.
	lockTimeout = 200 * time.Millisecond

	// A revision is stored as its number, '_' and its place in the transaction.
	// A delete has one more byte.
	revisionBytes = 8 + 1 + 8
	deleteMark    = 't'

	progressEvery = 4096
)

// The ways in which a file cannot be read.
var (
	ErrNotSnapshot = errors.New("not an etcd snapshot or database file")
	ErrCutShort    = errors.New("the file is cut short")
	ErrCorrupt     = errors.New("the file is corrupt")
	ErrInUse       = errors.New("the file is locked by a running etcd; stop it, or take a snapshot with `etcdctl snapshot save`")
)

// Read returns the live keys in the file at path, and its revision. It does not
// change the file. A member that was killed may have later writes in its
// write-ahead log, which are not seen.
//
// old is called with the key and size of each old revision, and must not keep
// the key. A delete weighs as much as its key. progress counts the stored
// revisions. Either may be nil.
func Read(path string, old func(key []byte, size int64), progress func(done, total int64)) (*accounting.Index, int64, error) {
	r := &reader{index: accounting.NewIndex(), revision: 1, old: old, progress: progress}
	if old == nil {
		r.old = func([]byte, int64) {}
	}
	if err := r.readFile(path); err != nil {
		return nil, 0, fmt.Errorf("read snapshot %s: %w", path, err)
	}
	return r.index, r.revision, nil
}

type reader struct {
	index    *accounting.Index
	revision int64
	old      func(key []byte, size int64)
	progress func(done, total int64)
}

func (r *reader) readFile(path string) (err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return errors.Unwrap(err)
	case info.IsDir():
		return fmt.Errorf("%w: it is a directory, and a member's database is member/snap/db in its data directory", ErrNotSnapshot)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%w: it is not a regular file", ErrNotSnapshot)
	}
	file, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer file.Close()
	if err := checkHeader(file, info.Size()); err != nil {
		return err
	}

	// bbolt trusts the file, and reads it through a memory map.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %.200v", ErrCorrupt, cause)
		}
	}()
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: lockTimeout})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return ErrInUse
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("%w: it has %d of %d bytes", ErrCutShort, info.Size(), tx.Size())
		}
		if err := checkDigest(file, info.Size()); err != nil {
			return err
		}
		return r.readBuckets(tx, &pages{file: file, size: int64(db.Info().PageSize), count: tx.Size() / int64(db.Info().PageSize)})
	})
}

func (r *reader) readBuckets(tx *bbolt.Tx, p *pages) error {
	if _, err := p.countEntries(tx.Cursor().Bucket()); err != nil {
		return err
	}
	keys, meta := tx.Bucket([]byte("key")), tx.Bucket([]byte("meta"))
	if keys == nil || meta == nil {
		return fmt.Errorf("%w: it is a bbolt database of another program", ErrNotSnapshot)
	}
	if _, err := p.countEntries(meta); err != nil {
		return err
	}
	total, err := p.countEntries(keys)
	if err != nil {
		return err
	}
	// Compaction may have removed the newest revisions, if they were deletes.
	for _, name := range []string{"finishedCompactRev", "scheduledCompactRev"} {
		if stored := meta.Get([]byte(name)); len(stored) >= revisionBytes {
			r.revision = max(r.revision, int64(binary.BigEndian.Uint64(stored)))
		}
	}
	var done int64
	err = keys.ForEach(func(revision, record []byte) error {
		if done++; r.progress != nil && done%progressEvery == 0 {
			r.progress(done, max(done, total))
		}
		return r.apply(revision, record)
	})
	if err == nil && r.progress != nil {
		r.progress(done, done)
	}
	return err
}

func (r *reader) apply(stored, record []byte) error {
	deleted := len(stored) == revisionBytes+1 && stored[revisionBytes] == deleteMark
	if len(stored) != revisionBytes && !deleted || stored[8] != '_' {
		return fmt.Errorf("%w: a malformed revision follows revision %d", ErrCorrupt, r.revision)
	}
	revision := int64(binary.BigEndian.Uint64(stored))
	r.revision = max(r.revision, revision)
	if len(record) == 0 {
		return nil // left by --bump-revision
	}
	key, value, ok := decodeKeyValue(record)
	if !ok {
		return fmt.Errorf("%w: the record of revision %d is malformed", ErrCorrupt, revision)
	}
	var replaced accounting.Entry
	var had bool
	if deleted {
		replaced, had = r.index.Delete(key)
		r.old(key, int64(len(key)))
	} else {
		replaced, had = r.index.Set(key, accounting.NewEntry(key, value, revision))
	}
	if had {
		r.old(key, replaced.Size)
	}
	return nil
}

// decodeKeyValue reads an mvccpb.KeyValue without copying its value.
func decodeKeyValue(record []byte) (key, value []byte, ok bool) {
	var malformed error
	for f := range protowalk.Fields(record, &malformed) {
		switch f.Number {
		case 1:
			key = f.Bytes
		case 5:
			value = f.Bytes
		}
	}
	return key, value, malformed == nil && len(key) > 0
}
