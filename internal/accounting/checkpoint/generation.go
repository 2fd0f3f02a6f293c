package checkpoint

import (
	"bytes"
	"errors"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// A generation is worn once its log is a quarter longer than a fresh one would
// be, plus this, so that a small ledger is not rewritten all the time. Changes
// are replayed out of key order, which is slower than loading the rest.
const slackBytes = 1 << 20

// entryBytes is about what badger adds to each write.
const entryBytes = 64

// generation is the database that saves go to.
type generation struct {
	dir  *directory
	path string
	db   *badger.DB

	head  head             // zero until the first save has ended
	saved accounting.State // what the log up to head adds up to

	weights weights // of saved

	broken bool // badger or its log has failed, and is not to be trusted again
}

// weights are about the bytes that records take, before prefixes are shared:
// those of a fresh log, and those of the log as it is.
type weights struct{ live, log int64 }

func createGeneration(dir *directory, path string, log *zap.Logger) (*generation, error) {
	if err := os.Mkdir(path, 0o700); err != nil {
		return nil, err
	}
	g := &generation{dir: dir, path: path, saved: accounting.State{Index: accounting.NewIndex()}}
	err := dir.checkRoom(path, minFreeBytes)
	if err == nil {
		err = guarded(func() (err error) {
			g.db, err = badger.Open(badgerOptions(path, log))
			return err
		})
	}
	if err != nil {
		_ = removeGeneration(path)
		return nil, err
	}
	return g, nil
}

func weight(key []byte) int64 { return int64(len(key)) + 12 }

// weigh returns the weights that saving state would lead to.
func (g *generation) weigh(state accounting.State) weights {
	live, log := g.weights.live, g.weights.log
	for change := range accounting.Diff(g.saved.Index, state.Index) {
		log += weight(change.Key)
		if change.Deleted {
			live -= weight(change.Key)
		} else if g.head.Version == 0 {
			live += weight(change.Key)
		} else if _, had := g.saved.Index.Get(change.Key); !had {
			live += weight(change.Key)
		}
	}
	live += groupsWeight(state) - groupsWeight(g.saved)
	if !sameGroups(state, g.saved) {
		log += groupsWeight(state)
	}
	live += int64(len(state.Labels)-len(g.saved.Labels)) * labelledBytes
	log += int64(len(g.saved.Labels.Changed(state.Labels))) * labelledBytes
	live += int64(state.History.Len()-g.saved.History.Len()) * remnantBytes
	log += int64(state.History.Len()-keptRemnants(g.saved.History, state.History)) * remnantBytes
	return weights{live, log + 2*entryBytes}
}

func groupsWeight(state accounting.State) int64 {
	return int64(len(state.Floors)+len(state.Quotas)) * 48
}

func sameGroups(a, b accounting.State) bool {
	return maps.Equal(a.Floors, b.Floors) && maps.Equal(a.Quotas, b.Quotas)
}

// suits reports whether a save that leads to w should be appended here rather
// than start a new generation.
func (g *generation) suits(w weights) bool {
	if _, err := os.Stat(filepath.Join(g.path, badger.ManifestFilename)); err != nil || g.broken {
		return false
	}
	return g.head.Version != 0 && w.log <= w.live+w.live/4+slackBytes
}

// save appends what changed, then moves the head. If it fails, the head is as
// it was, and the next save overwrites the blocks past it. It calls pause
// between blocks.
func (g *generation) save(state accounting.State, w weights, clusterID uint64, pause func()) error {
	next := g.head
	next.Version, next.Revision, next.ClusterID = formatVersion, state.Revision, clusterID
	if err := encodeChanges(g.saved, state, pause, func(block []byte) error {
		err := g.put(blockKey(next.Blocks), block)
		next.Blocks, next.Checksum = next.Blocks+1, crc32.Update(next.Checksum, castagnoli, block)
		return err
	}); err != nil {
		return err
	}
	if next != g.head {
		if err := g.put(headKey, next.encode()); err != nil {
			return err
		}
		g.weights = w
	}
	state.Floors, state.Quotas = maps.Clone(state.Floors), maps.Clone(state.Quotas)
	g.head, g.saved = next, state
	return nil
}

// encodeChanges passes write the blocks of records that turn saved into state.
func encodeChanges(saved, state accounting.State, pause func(), write func(block []byte) error) error {
	var e encoder
	flush := func(atLeast int) error {
		rest := e.buf
		for len(rest) >= atLeast {
			block := rest[:min(len(rest), blockBytes)]
			if err := write(block); err != nil {
				return err
			}
			rest = rest[len(block):]
		}
		e.buf = e.buf[:copy(e.buf, rest)]
		return nil
	}
	for change := range accounting.Diff(saved.Index, state.Index) {
		if e.change(change); len(e.buf) >= blockBytes {
			if err := flush(blockBytes); err != nil {
				return err
			}
			pause()
		}
	}
	if !sameGroups(state, saved) {
		e.floors(state.Floors)
		e.quotas(state.Quotas)
	}
	e.labels(saved.Labels, state.Labels)
	e.history(saved.History, state.History)
	return flush(1)
}

func (g *generation) put(key, value []byte) error {
	if err := g.dir.checkRoom(g.path, minFreeBytes); err != nil {
		return err
	}
	if err := secureLog(g.path); err != nil {
		g.broken = errors.Is(err, errLogDamaged)
		return err
	}
	err := guarded(func() error {
		return g.db.Update(func(txn *badger.Txn) error { return txn.Set(key, bytes.Clone(value)) })
	})
	g.broken = err != nil
	return err
}

// close leaves the database open if there is no room, since closing writes a
// table. What has been saved is in the write-ahead log, as after a crash.
func (g *generation) close() error {
	// If the directory has been deleted, badger would try to write there for ever.
	if err := os.MkdirAll(g.path, 0o700); err != nil {
		return err
	}
	if err := g.dir.checkRoom(g.path, closeFreeBytes); err != nil {
		return err
	}
	return guarded(g.db.Close)
}
