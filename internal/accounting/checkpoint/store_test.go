package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const clusterID = 0xfedcba9876543210

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string) (*Store, *observer.ObservedLogs) {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	s, err := Open(dir, zap.New(core))
	must(t, err)
	t.Cleanup(s.Close)
	return s, logs
}

// story is a seeded series of states, one for each revision.
type story struct {
	random *rand.Rand
	keys   int
	state  accounting.State
}

func newStory(keys int) *story {
	return &story{random: rand.New(rand.NewPCG(5, 6)), keys: keys, state: accounting.State{Index: accounting.NewIndex()}}
}

func (s *story) next(changes int) accounting.State {
	s.state.Revision++
	for range changes {
		n := s.random.IntN(s.keys)
		key := fmt.Appendf(nil, "/registry/pods/team-%d/%016x-%016x", n%50, uint64(n)*0x9e3779b97f4a7c15, uint64(n)*0xc2b2ae3d27d4eb4f)
		if s.random.IntN(4) == 0 {
			s.state.Index.Delete(key)
		} else {
			s.state.Index.Set(key, accounting.Entry{Size: 100 + s.random.Int64N(1<<20), ModRevision: s.state.Revision, Terminating: s.random.IntN(9) == 0})
		}
	}
	if n := s.state.Revision; n%5 == 0 {
		s.state.Floors, s.state.Quotas = nil, nil
	} else if n%2 == 1 {
		s.state.Floors = map[string]accounting.Floor{fmt.Sprint("ns/", n): {Level: accounting.Usage{Bytes: n, Keys: 2}, Limit: accounting.Usage{Bytes: 3, Keys: keyspace.NoLimit}}}
		s.state.Quotas = map[string]keyspace.NamespaceQuota{"ns/a": {MaxBytes: keyspace.NoLimit, MaxKeys: n}}
	}
	state := s.state
	state.Index = state.Index.Clone()
	return state
}

func wantState(t testing.TB, got, want accounting.State) {
	t.Helper()
	if got.Revision != want.Revision || !maps.Equal(got.Floors, want.Floors) || !maps.Equal(got.Quotas, want.Quotas) {
		t.Fatalf("loaded %d %v %v, want %d %v %v", got.Revision, got.Floors, got.Quotas, want.Revision, want.Floors, want.Quotas)
	}
	if changed := got.Labels.Changed(want.Labels); len(changed) > 0 {
		t.Fatalf("loaded other labels for %q", changed)
	}
	if g, w := got.History, want.History; g.Revision != w.Revision || g.Since != w.Since || g.Compacted != w.Compacted ||
		!slices.Equal(slices.Collect(g.Remnants(0)), slices.Collect(w.Remnants(0))) {
		t.Fatalf("loaded %d remnants from %d to %d, compacted at %d; want %d, %d, %d, %d",
			g.Len(), g.Since, g.Revision, g.Compacted, w.Len(), w.Since, w.Revision, w.Compacted)
	}
	if g, w := got.Tightness, want.Tightness; g.Found != w.Found || g.Copies != w.Copies || !maps.Equal(g.Promised, w.Promised) || !maps.Equal(g.Takings, w.Takings) {
		t.Fatalf("loaded %+v, want %+v", g, w)
	}
	for change := range accounting.Diff(got.Index, want.Index) {
		t.Fatalf("at revision %d the loaded index lacks the change %.80q %v", got.Revision, change.Key, change.Entry)
	}
}

func wantLoad(t testing.TB, dir string, want accounting.State) {
	t.Helper()
	s, logs := open(t, dir)
	got, id, ok := s.Load()
	if !ok || id != clusterID {
		t.Fatalf("Load: cluster %x, ok %t; log: %v", id, ok, logs.All())
	}
	wantState(t, got, want)
	s.Close()
}

func metric(t *testing.T, s *Store, name string) float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	must(t, registry.Register(s))
	families, err := registry.Gather()
	must(t, err)
	for _, family := range families {
		if family.GetName() == "quotaproxy_checkpoint_"+name {
			return family.Metric[0].GetGauge().GetValue() + family.Metric[0].GetCounter().GetValue()
		}
	}
	t.Fatalf("no metric %s", name)
	return 0
}

func files(t testing.TB, dir string) (paths []string, size int64) {
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		paths, size = append(paths, path), size+info.Size()
		return err
	}))
	return paths, size
}

func TestLoadsWhatWasSaved(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "data")
	story := newStory(20_000)
	// One key spans several blocks.
	story.state.Index.Set(bytes.Repeat([]byte{0xff, 0}, 700_000), accounting.Entry{Size: 1_400_000, ModRevision: 1})
	for round := range 3 {
		s, _ := open(t, dir)
		if _, _, ok := s.Load(); ok != (round > 0) {
			t.Fatalf("round %d: Load gave ok = %t", round, ok)
		}
		for _, changes := range []int{20_000, 0, 1, 300, 0, 7} {
			must(t, s.Save(story.next(changes), clusterID))
		}
		if got := metric(t, s, "revision"); got != float64(story.state.Revision) {
			t.Errorf("revision metric = %v, want %d", got, story.state.Revision)
		}
		s.Close()
		wantLoad(t, dir, story.state)
	}
	paths, _ := files(t, dir)
	if len(paths) != 1 {
		t.Fatalf("files: %v, want one", paths)
	}
	for path, mode := range map[string]fs.FileMode{dir: 0o700, paths[0]: 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != mode {
			t.Errorf("%s: %v, %v; want mode %v", path, info.Mode(), err, mode)
		}
	}
}

// appended saves state, and returns how many bytes that adds to the same file.
func appended(t *testing.T, s *Store, state accounting.State) int64 {
	t.Helper()
	before, err := os.Stat(s.path)
	must(t, errors.Join(err, s.Save(state, clusterID)))
	after, err := os.Stat(s.path)
	if must(t, err); !os.SameFile(before, after) {
		t.Fatal("the file was written anew")
	}
	return after.Size() - before.Size()
}

func TestSavesOnlyWhatChanged(t *testing.T) {
	s, _ := open(t, t.TempDir())
	story := newStory(50_000)
	must(t, s.Save(story.next(50_000), clusterID))
	state := story.next(10)
	if changed, same := appended(t, s, state), appended(t, s, state); changed == 0 || changed > 1000 || same != 0 {
		t.Errorf("ten changes took %d bytes, and none %d", changed, same)
	}
}

func TestDiskUseFollowsLiveKeys(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir)
	story := newStory(3000)
	var written int64
	for range 150 {
		state := story.next(2000)
		must(t, s.Save(state, clusterID))
		written += 1400 * 40
		if sizeOf(s.path) > 2*slackBytes {
			t.Fatalf("the log takes %d bytes for %d keys", sizeOf(s.path), state.Index.Len())
		}
	}
	s.Close()
	if _, size := files(t, dir); size > 3<<20 {
		t.Errorf("%d bytes on disk after about %d were written", size, written)
	}
	wantLoad(t, dir, story.state)
}

func TestRunSavesFromTimeToTimeAndAtItsEnd(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir)
	story := newStory(100)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	s.Run(ctx, func() (accounting.State, uint64, bool) {
		cancel()
		return story.next(20), clusterID, true
	})
	s.Close()
	if story.state.Revision != 2 {
		t.Errorf("Run made %d saves, want 2", story.state.Revision)
	}
	wantLoad(t, dir, story.state)
}

func TestDirectoryInUse(t *testing.T) {
	dir := t.TempDir()
	first, _ := open(t, dir)
	if _, err := Open(dir, zap.NewNop()); !errors.Is(err, ErrLocked) || !strings.Contains(err.Error(), dir) {
		t.Errorf("second Open = %v", err)
	}
	first.Close()
	open(t, dir)
}

func TestForeignFilesStay(t *testing.T) {
	dir := t.TempDir()
	foreign := []string{"MANIFEST", "000001.sst", "notes/000001.vlog", "quotaproxy-checkpoint-00000001/notes.txt", "quotaproxy-checkpoint-old/MANIFEST"}
	for _, name := range foreign {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o644))
	}
	story := newStory(100)
	for range 2 {
		s, _ := open(t, dir)
		s.Load()
		must(t, s.Save(story.next(50), clusterID))
		s.Close()
	}
	wantLoad(t, dir, story.state)
	for _, name := range foreign {
		if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != name {
			t.Errorf("%s holds %q, %v", name, got, err)
		}
	}
}

func TestFullDiskCostsOnlyTheSave(t *testing.T) {
	dir := t.TempDir()
	s, logs := open(t, dir)
	story := newStory(100_000)
	must(t, s.Save(story.next(100), clusterID))
	checks := 0
	s.dir.freeBytes = func(string) (int64, error) {
		checks++
		return minFreeBytes + 2*blockBytes/int64(checks*checks), nil // full after the first block
	}
	for range 3 {
		if err := s.Save(story.next(20_000), clusterID); err == nil || !strings.Contains(err.Error(), "disk is full") {
			t.Fatalf("Save = %v", err)
		}
	}
	if failures, said := metric(t, s, "failures_total"), logs.FilterMessageSnippet("cannot keep").Len(); failures != 3 || said != 1 {
		t.Errorf("counted %v failures and logged %d, want 3 and 1", failures, said)
	}
	s.dir.freeBytes = freeBytes
	must(t, s.Save(story.next(1), clusterID))
	s.Close()
	wantLoad(t, dir, story.state)
}

func TestAFileCutShortIsWrittenAnew(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir)
	story := newStory(1000)
	must(t, s.Save(story.next(1000), clusterID))
	paths, _ := files(t, dir)
	for _, path := range paths {
		must(t, os.Truncate(path, 0))
	}
	must(t, s.Save(story.next(10), clusterID))
	s.Close()
	wantLoad(t, dir, story.state)
}

func TestUnusableDirectoryIsTriedAgain(t *testing.T) {
	obstacle := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(obstacle, nil, 0o600))
	dir := filepath.Join(obstacle, "data")
	s, logs := open(t, dir)
	story := newStory(100)
	if _, _, ok := s.Load(); ok || s.Save(story.next(10), clusterID) == nil || logs.FilterMessageSnippet("cannot keep").Len() != 1 {
		t.Fatalf("Load gave ok = %t; log: %v", ok, logs.All())
	}
	must(t, os.Remove(obstacle))
	must(t, s.Save(story.next(10), clusterID))

	must(t, os.RemoveAll(dir))
	must(t, s.Save(story.next(10), clusterID))
	if _, err := Open(dir, zap.NewNop()); !errors.Is(err, ErrLocked) {
		t.Errorf("the directory was made again but not locked: %v", err)
	}
	s.Close()
	wantLoad(t, dir, story.state)
}

func TestDamageNeverGivesAWrongState(t *testing.T) {
	story, plain := newStory(3000), t.TempDir()
	huge := make([]byte, memTableBytes+blockBytes)
	story.state.Index.Set(huge, accounting.Entry{Size: int64(len(huge)), ModRevision: 1})
	s, _ := open(t, plain)
	var states []accounting.State
	for range 3 {
		states = append(states, story.next(1000))
		must(t, s.Save(states[len(states)-1], clusterID))
	}
	s.Close()
	// Both a closed generation and what a crash leaves have tables and logs.
	closed, crashed := plantGeneration(t, asVersion2(t, s.path))
	wantLoad(t, closed, story.state)
	whole := t.TempDir()
	must(t, os.CopyFS(whole, os.DirFS(crashed)))
	wantLoad(t, whole, story.state)

	random := rand.NewChaCha8([32]byte{})
	damages := map[string]func([]byte) []byte{
		"garbage":      func(b []byte) []byte { _, _ = random.Read(b); return b },
		"garbage head": func(b []byte) []byte { _, _ = random.Read(b[:min(len(b), 64)]); return b },
		"garbage tail": func(b []byte) []byte { _, _ = random.Read(b[max(0, len(b)-64):]); return b },
		"flipped bit":  func(b []byte) []byte { b[len(b)/32] ^= 1; return b },
		"cut short":    func(b []byte) []byte { return b[:min(len(b)/2, 7)] },
		"empty":        func([]byte) []byte { return nil },
	}
	refused := 0
	for _, original := range []string{plain, closed, crashed} {
		paths, _ := files(t, original)
		for _, path := range paths {
			for _, name := range slices.Sorted(maps.Keys(damages)) {
				t.Run(filepath.Base(path)+"/"+name, func(t *testing.T) {
					dir := t.TempDir()
					must(t, os.CopyFS(dir, os.DirFS(original)))
					content, err := os.ReadFile(path)
					must(t, err)
					must(t, os.WriteFile(strings.Replace(path, original, dir, 1), damages[name](content), 0o600))
					s, logs := open(t, dir)
					if got, _, ok := s.Load(); ok {
						wantState(t, got, states[got.Revision-1])
					} else if refused++; logs.FilterFieldKey("error").Len() == 0 {
						t.Errorf("no reason in the log: %v", logs.All())
					}
					fresh := newStory(10).next(10)
					must(t, s.Save(fresh, clusterID))
					s.Close()
					wantLoad(t, dir, fresh)
				})
			}
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

func BenchmarkMillionKeys(b *testing.B) {
	state := accounting.State{Index: accounting.NewIndex(), Revision: 1}
	for n := range 1_000_000 {
		key := fmt.Appendf(nil, "/registry/configmaps/team-%05d/app-%02d-%016x", n/100, n%100, uint64(n)*0x9e3779b97f4a7c15)
		state.Index.Set(key, accounting.Entry{Size: 4000, ModRevision: int64(n)})
	}
	dir := b.TempDir()
	save := func() {
		s, _ := open(b, dir)
		must(b, s.Save(state, clusterID))
		s.Close()
	}
	save()
	b.Run("save", func(b *testing.B) {
		for b.Loop() {
			save()
		}
		_, size := files(b, dir)
		b.ReportMetric(float64(size)/(1<<20), "MiB-on-disk")
	})
	b.Run("load", func(b *testing.B) {
		b.ReportAllocs()
		s, _ := open(b, dir)
		for b.Loop() {
			if _, _, ok := s.Load(); !ok {
				b.Fatal("no checkpoint")
			}
		}
	})
}
