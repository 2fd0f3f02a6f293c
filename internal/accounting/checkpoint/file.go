package checkpoint

import (
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"os"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

const (
	fileName = "quotaproxy-checkpoint"

	// A file is worn once its log has grown by a quarter plus this, so that a small
	// ledger is not rewritten all the time. Changes are replayed out of key order,
	// which is slower than loading the rest.
	slackBytes = 1 << 20
)

// contents is what a file holds.
type contents struct {
	head  head             // zero for nothing
	state accounting.State // what the log adds up to
}

func readFile(path string) (contents, error) {
	file, err := os.Open(path)
	if err != nil {
		return contents{}, err
	}
	defer file.Close()
	stored := make([]byte, headBytes)
	if _, err := io.ReadFull(file, stored); err != nil {
		return contents{}, corrupt(err)
	}
	h, err := decodeHead(stored)
	if err != nil {
		return contents{}, err
	}
	return readLog(h, io.LimitReader(file, int64(h.Length)), int64(h.Length))
}

// readLog replays a log of at most the given size, and checks it against its head.
func readLog(h head, log io.Reader, size int64) (contents, error) {
	checksum := crc32.New(castagnoli)
	state, err := decode(io.TeeReader(log, checksum), size)
	if err == nil && checksum.Sum32() != h.Checksum {
		err = errors.New("the log fails its checksum")
	}
	if err != nil {
		return contents{}, corrupt(err)
	}
	state.Revision = h.Revision
	return contents{h, state}, nil
}

// appendTo saves in the file that this run has written. It reports false if that
// is worn, has been changed by another program, or cannot take the save.
func (s *Store) appendTo(state accounting.State, clusterID uint64) bool {
	length := s.saved.head.Length
	if s.saved.head.Version == 0 || length > s.freshLength+s.freshLength/4+slackBytes || sizeOf(s.path) != headBytes+int64(length) {
		return false
	}
	file, err := os.OpenFile(s.path, os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	next, err := s.extend(file, s.saved, state, clusterID)
	if err == nil {
		s.saved = next
	}
	return err == nil
}

// rewrite saves in a new file, which then replaces the old one.
func (s *Store) rewrite(state accounting.State, clusterID uint64) error {
	file, err := os.OpenFile(s.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	nothing := contents{state: accounting.State{Index: accounting.NewIndex()}}
	var size int64
	_ = encodeChanges(nothing.state, state, s.pause(), func(block []byte) error {
		size += int64(len(block))
		return nil
	})
	if err := s.makeRoom(headBytes + size); err != nil {
		return err
	}
	next, err := s.extend(file, nothing, state, clusterID)
	if err == nil {
		err = os.Rename(file.Name(), s.path)
	}
	if err != nil {
		return err
	}
	s.saved, s.freshLength = next, next.head.Length
	removeGenerations(s.dir.path)
	return s.dir.lock.Sync()
}

// makeRoom fails unless a new file of that size will fit. The old file must never
// be what keeps it out, or no save would succeed again. So that goes first if it
// makes the difference, and a crash before the new one is complete costs a scan.
func (s *Store) makeRoom(size int64) error {
	err := s.dir.checkRoom(size)
	if !errors.Is(err, errFull) || s.dir.checkRoom(size-sizeOf(s.path)) != nil {
		return err
	}
	s.log.Info("deleting the last checkpoint to make room for the next")
	s.revision.Set(0)
	return os.Remove(s.path)
}

// extend appends to a file what turns old into state, and then moves the head.
func (s *Store) extend(file *os.File, old contents, state accounting.State, clusterID uint64) (contents, error) {
	h := old.head
	h.Version, h.Revision, h.ClusterID = formatVersion, state.Revision, clusterID
	err := encodeChanges(old.state, state, s.pause(), func(block []byte) error {
		if err := s.dir.checkRoom(int64(len(block))); err != nil {
			return err
		}
		_, err := file.WriteAt(block, headBytes+int64(h.Length))
		h.Length, h.Checksum = h.Length+uint32(len(block)), crc32.Update(h.Checksum, castagnoli, block)
		return err
	})
	if err == nil && h.Length != old.head.Length {
		err = file.Sync()
	}
	if err != nil {
		_ = file.Truncate(headBytes + int64(old.head.Length)) // only to give the room back
		return old, err
	}
	if h != old.head {
		_, err = file.WriteAt(h.encode(), 0)
		err = cmp.Or(err, file.Sync())
	}
	state.Floors, state.Quotas = maps.Clone(state.Floors), maps.Clone(state.Quotas)
	return contents{h, state}, err
}

// sizeOf returns a file's size, or 0 if there is none.
func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}
