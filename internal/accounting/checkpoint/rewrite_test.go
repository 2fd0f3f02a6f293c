package checkpoint

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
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

func (d *disk) generations() []string {
	paths, _ := filepath.Glob(filepath.Join(d.dir, "*"))
	return paths
}

func (d *disk) free(string) (int64, error) {
	free := d.capacity
	for _, path := range d.generations() {
		free -= diskUse(path)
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
	must(d.t, s.Close())
	if paths := d.generations(); len(paths) != 1 {
		d.t.Errorf("generations: %v, want one", paths)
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
		if paths := d.generations(); len(paths) != 0 {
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
			if len(d.generations()) > 0 {
				d.capacity = minFreeBytes + 8<<20
			}
			return d.free(path)
		}
		d.wantFull(s, stateOf(1, 12))
		d.wantSaved(s, stateOf(2, 0))
	})
	t.Run("before a crash", func(t *testing.T) {
		d := newDisk(t, 8)
		unfinished := filepath.Join(d.dir, "quotaproxy-checkpoint-00000001")
		must(t, os.Mkdir(unfinished, 0o700))
		must(t, os.WriteFile(filepath.Join(unfinished, "000001.sst"), make([]byte, 8<<20), 0o600))
		d.wantSaved(d.open(), stateOf(1, 0))
	})
}

func TestTheLastSaveGoesOnlyIfThatMakesRoom(t *testing.T) {
	d := newDisk(t, 14)
	first := stateOf(1, 8)
	d.wantSaved(d.open(), first)

	s := d.open()
	d.wantFull(s, stateOf(2, 12))
	must(t, s.Close())
	wantLoad(t, d.dir, first)

	d.wantSaved(d.open(), stateOf(3, 8))
}
