package checkpoint

import (
	"errors"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// rewrite saves state in a new generation, and deletes the others.
func (s *Store) rewrite(state accounting.State, clusterID uint64) error {
	if err := s.makeRoom(state); err != nil {
		return err
	}
	if err := s.nextGeneration(); err != nil {
		return err
	}
	g := s.current
	if err := g.save(state, g.weigh(state), clusterID, s.pause()); err != nil {
		_ = s.closeCurrent() // or else the next save does
		return err
	}
	s.standing = g.path
	s.removeGenerationsBut(g.path)
	return nil
}

func (s *Store) nextGeneration() error {
	if err := s.closeCurrent(); err != nil {
		return err
	}
	numbers, err := s.dir.generations()
	if err != nil {
		return err
	}
	number := 1
	if len(numbers) > 0 {
		number = numbers[0] + 1
	}
	s.current, err = createGeneration(&s.dir, s.dir.generationPath(number), s.log)
	return err
}

// makeRoom fails unless a new generation of state will fit. What earlier saves
// left must never be what keeps it out, or no save would succeed again. So the
// generations that hold no usable save go first. The one that does goes only if
// that is enough: a crash before the new one is complete then costs a scan.
func (s *Store) makeRoom(state accounting.State) error {
	need := roomFor(state, s.pause())
	if err := s.dir.checkFree(need); !errors.Is(err, errFull) {
		return err
	}
	if s.current != nil && s.current.path != s.standing {
		if err := s.closeCurrent(); err != nil {
			return err
		}
	}
	s.removeGenerationsBut(s.standing)
	err := s.dir.checkFree(need)
	if !errors.Is(err, errFull) || s.dir.checkFree(need-diskUse(s.standing)) != nil {
		return err
	}
	if err := s.closeCurrent(); err != nil {
		return err
	}
	s.log.Info("deleting the last checkpoint to make room for the next")
	s.standing = ""
	s.revision.Set(0)
	s.removeGenerationsBut("")
	return s.dir.checkFree(need)
}

// roomFor returns the free space that a new generation of state needs. badger
// adds a little to each block, and may have two logs at once.
func roomFor(state accounting.State, pause func()) int64 {
	var size int64
	_ = encodeChanges(accounting.State{Index: accounting.NewIndex()}, state, pause, func(block []byte) error {
		size += int64(len(block))
		return nil
	})
	return size + size/16 + 2*logBytes + minFreeBytes
}

// closeCurrent closes the open generation, and deletes it if it holds no save.
func (s *Store) closeCurrent() error {
	g := s.current
	if g == nil {
		return nil
	}
	if err := g.close(); err != nil && !g.db.IsClosed() {
		return err // it will be closed once there is room
	}
	if s.current = nil; g.head.Version == 0 {
		_ = removeGeneration(g.path)
	}
	return nil
}

func (s *Store) removeGenerationsBut(kept string) {
	numbers, err := s.dir.generations()
	for _, number := range numbers {
		if path := s.dir.generationPath(number); path != kept {
			err = errors.Join(err, removeGeneration(path))
		}
	}
	if err != nil {
		s.log.Warn("cannot delete an old checkpoint", zap.Error(err))
	}
}
