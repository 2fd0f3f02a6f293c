package checkpoint

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// disk is a volume that holds only the data directory.
type disk struct {
	t        *testing.T
	dir      string
	capacity int64
}

// newDisk has spare MiB more than must stay free.
func newDisk(t *testing.T, spare int64) *disk {
	return &disk{t: t, dir: t.TempDir(), capacity: minFreeBytes + spare<<20}
}

func (d *disk) files() []string {
	paths, _ := filepath.Glob(filepath.Join(d.dir, "*"))
	return paths
}

func (d *disk) free(string) (int64, error) {
	free := d.capacity
	for _, path := range d.files() {
		free -= sizeOf(path)
	}
	return free, nil
}

func (d *disk) open() *Store {
	s, _ := open(d.t, d.dir)
	s.dir.freeBytes = d.free
	s.Load()
	return s
}

func (d *disk) wantFull(s *Store, state accounting.State) {
	d.t.Helper()
	if err := s.Save(state, clusterID); !errors.Is(err, errFull) {
		d.t.Fatalf("Save = %v, want a full disk", err)
	}
}

func (d *disk) wantSaved(s *Store, state accounting.State) {
	d.t.Helper()
	must(d.t, s.Save(state, clusterID))
	s.Close()
	if paths := d.files(); len(paths) != 1 {
		d.t.Errorf("files: %v, want one", paths)
	}
	wantLoad(d.t, d.dir, state)
}

// stateOf returns a state that takes about so many MiB, and shares no key with another.
func stateOf(revision int64, mib int) accounting.State {
	state := accounting.State{Index: accounting.NewIndex(), Revision: revision}
	random := rand.NewChaCha8([32]byte{byte(revision)})
	for range 1 + mib<<10 {
		key := make([]byte, 1<<10)
		_, _ = random.Read(key)
		state.Index.Set(key, accounting.Entry{Size: 1 << 10, ModRevision: revision})
	}
	return state
}

func TestSavesAgainOnceTheKeysThatFilledTheDiskAreDeleted(t *testing.T) {
	t.Run("in the first save", func(t *testing.T) {
		d := newDisk(t, 8)
		s := d.open()
		d.wantFull(s, stateOf(1, 12))
		if paths := d.files(); len(paths) != 0 {
			t.Errorf("a save that cannot fit left %v", paths)
		}
		d.wantSaved(s, stateOf(2, 0))
	})
	t.Run("in a later save", func(t *testing.T) {
		d := newDisk(t, 8)
		s := d.open()
		must(t, s.Save(stateOf(1, 0), clusterID))
		d.wantFull(s, stateOf(2, 12))
		d.wantFull(s, stateOf(3, 12))
		d.wantSaved(s, stateOf(4, 0))
	})
	t.Run("while another program took room", func(t *testing.T) {
		d := newDisk(t, 20)
		s := d.open()
		s.dir.freeBytes = func(path string) (int64, error) {
			if sizeOf(s.path+".new") > 0 {
				d.capacity = minFreeBytes + 8<<20
			}
			return d.free(path)
		}
		d.wantFull(s, stateOf(1, 12))
		d.wantSaved(s, stateOf(2, 0))
	})
	t.Run("before a crash", func(t *testing.T) {
		d := newDisk(t, 8)
		must(t, os.WriteFile(filepath.Join(d.dir, fileName+".new"), make([]byte, 8<<20), 0o600))
		d.wantSaved(d.open(), stateOf(1, 0))
	})
}

func TestTheLastSaveGoesOnlyIfThatMakesRoom(t *testing.T) {
	d := newDisk(t, 10)
	first := stateOf(1, 8)
	d.wantSaved(d.open(), first)

	s := d.open()
	d.wantFull(s, stateOf(2, 12))
	s.Close()
	wantLoad(t, d.dir, first)

	d.wantSaved(d.open(), stateOf(3, 8))
}

// A limit on the size of files makes the write itself fail, as when another
// program has taken the room since the check.
func TestAFailedWriteCostsOnlyTheSave(t *testing.T) {
	dir, first := t.TempDir(), stateOf(1, 0)
	s, _ := open(t, dir)
	must(t, s.Save(first, clusterID))
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 2 << 20, Max: limit.Max}))
	err := s.Save(stateOf(2, 3), clusterID)
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	if _, size := files(t, dir); !errors.Is(err, syscall.EFBIG) || size > 2<<10 {
		t.Fatalf("Save = %v, and it left %d bytes", err, size)
	}
	s.Close()
	wantLoad(t, dir, first)
}
