package checkpoint

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// errUnfinished marks a generation whose first save never ended.
var errUnfinished = errors.New("it has no complete save")

// loadGeneration reads a generation and closes it. Nothing is ever appended to
// files that another process left.
func (s *Store) loadGeneration(path string) (state accounting.State, h head, err error) {
	if _, err := os.Stat(filepath.Join(path, badger.ManifestFilename)); errors.Is(err, fs.ErrNotExist) {
		return state, h, errUnfinished
	}
	unclosed, err := tidyLogs(path)
	if err == nil && unclosed {
		err = s.dir.checkRoom(path, minFreeBytes)
	}
	if err != nil {
		return state, h, err
	}
	options := badgerOptions(path, s.log).WithReadOnly(!unclosed)
	var db *badger.DB
	if err := guarded(func() (err error) {
		if err = checkTables(options); err == nil {
			db, err = badger.Open(options)
		}
		return err
	}); err != nil {
		return state, h, fmt.Errorf("it is corrupt or unreadable: %w", err)
	}
	defer func() { _ = guarded(db.Close) }()
	err = guarded(func() error {
		return db.View(func(txn *badger.Txn) (err error) {
			state, h, err = readLog(txn)
			return err
		})
	})
	return state, h, err
}

func readLog(txn *badger.Txn) (accounting.State, head, error) {
	stored, err := get(txn, headKey, nil)
	if errors.Is(err, badger.ErrKeyNotFound) {
		return accounting.State{}, head{}, errUnfinished
	} else if err != nil {
		return accounting.State{}, head{}, corrupt(err)
	}
	h, err := decodeHead(stored)
	if err != nil {
		return accounting.State{}, h, err
	}
	checksum := crc32.New(castagnoli)
	state, err := decode(io.TeeReader(&blockReader{txn: txn, blocks: h.Blocks}, checksum), int64(h.Blocks)*blockBytes)
	if err == nil && checksum.Sum32() != h.Checksum {
		err = errors.New("the log fails its checksum")
	}
	if err != nil {
		return accounting.State{}, h, corrupt(err)
	}
	state.Revision = h.Revision
	return state, h, nil
}

func get(txn *badger.Txn, key, buf []byte) ([]byte, error) {
	item, err := txn.Get(key)
	if err != nil {
		return nil, err
	}
	return item.ValueCopy(buf)
}

// blockReader reads the first blocks of a log as one stream.
type blockReader struct {
	txn          *badger.Txn
	next, blocks uint32
	block, rest  []byte
}

func (r *blockReader) Read(p []byte) (n int, err error) {
	for len(r.rest) == 0 {
		if r.next == r.blocks {
			return 0, io.EOF
		}
		if r.block, err = get(r.txn, blockKey(r.next), r.block); err != nil {
			return 0, fmt.Errorf("block %d: %w", r.next, err)
		}
		r.rest = r.block
		r.next++
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
