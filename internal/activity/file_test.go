package activity

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func saved(t *testing.T, r *Recorder) (dir string, content []byte) {
	t.Helper()
	dir = t.TempDir()
	if _, err := r.save(filepath.Join(dir, fileName)); err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(filepath.Join(dir, fileName))
	if err != nil {
		t.Fatal(err)
	}
	return dir, content
}

func TestADamagedFileCostsOnlyItsFigures(t *testing.T) {
	g := newTenant(epoch, 100)
	g.grow(3, time.Minute, 1000)
	g.Refused(Refusal{At: g.now, Group: "g", Limit: "max_keys"}, nil, nil)
	g.EndRound(g.now, 42, accounting.Holding{Usage: g.used})
	dir, whole := saved(t, g.Recorder)

	load := func(content []byte) (intact bool) {
		t.Helper()
		if err := os.WriteFile(filepath.Join(dir, fileName), content, 0o600); err != nil {
			t.Fatal(err)
		}
		core, logs := observer.New(zap.WarnLevel)
		r := NewRecorder(zap.New(core))
		revision := r.Restore(Read(dir, r.log))
		intact = revision == 42 && cmp.Equal(r.Group("g"), g.Group("g")) && slices.Equal(r.Timeline(g.now, Week, "g"), g.Timeline(g.now, Week, "g"))
		if passedOver := revision == 0 && len(r.groups) == 0 && logs.Len() == 1; !intact && !passedOver {
			t.Fatalf("loaded %+v at revision %d, and logged %v", r.Group("g"), revision, logs.All())
		}
		return intact
	}
	if !load(whole) {
		t.Fatal("a whole file was not loaded")
	}
	for i := range whole {
		if load(whole[:i]) {
			t.Fatalf("%d of %d bytes passed for the whole", i, len(whole))
		}
		flipped := slices.Clone(whole)
		flipped[i] ^= 0x10
		load(flipped)
	}
}

func TestALimitOfAnyNameIsCountedAndSaved(t *testing.T) {
	r := NewRecorder(nil)
	r.Refused(Refusal{At: epoch, Group: "g", Limit: "max_bytes"}, nil, nil)
	before := r.Group("g")
	r.Refused(Refusal{At: epoch, Group: "g", Limit: "max_novelty"}, nil, nil)
	r.Refused(Refusal{At: epoch, Group: "g", Limit: "max_novelty", Warned: true}, nil, nil)
	if len(before.ByLimit) != 1 {
		t.Errorf("an earlier copy changed to %v", before.ByLimit)
	}
	dir, _ := saved(t, r)
	r = NewRecorder(nil)
	r.Restore(Read(dir, r.log))
	want := map[string]Violations{"max_bytes": {Rejected: 1}, "max_novelty": {Warned: 1, Rejected: 1}}
	if diff := cmp.Diff(want, r.Group("g").ByLimit); diff != "" {
		t.Error(diff)
	}
}

func TestAFailedSaveIsLoggedAndLeavesTheOldFile(t *testing.T) {
	dir, before := saved(t, newTenant(epoch, 100).Recorder)
	if err := os.Mkdir(filepath.Join(dir, fileName+".new"), 0o700); err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.WarnLevel)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	NewRecorder(zap.New(core)).Keep(ctx, dir)
	if after, _ := os.ReadFile(filepath.Join(dir, fileName)); logs.Len() != 1 || !slices.Equal(before, after) {
		t.Errorf("logged %v, and the file went from %d bytes to %d", logs.All(), len(before), len(after))
	}
}

func heapInUse() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// TestTenThousandGroupsStayWithinTheBounds holds the figures that the manual states.
func TestTenThousandGroupsStayWithinTheBounds(t *testing.T) {
	const groups, mib = 10_000, 1 << 20
	random, r, start := rand.New(rand.NewPCG(3, 4)), NewRecorder(nil), heapInUse()
	name := func(i int) string { return fmt.Sprintf("namespaces/team-%020d", i) }
	within := func(what string, bytes, bound int64) {
		t.Logf("%s: %.1f MiB", what, float64(bytes)/mib)
		if bytes > bound*mib {
			t.Errorf("%s: %d bytes, want at most %d MiB", what, bytes, bound)
		}
	}
	for i := range groups {
		r.Holds(epoch, name(i), accounting.Holding{})
	}
	within("idle groups", heapInUse()-start, 8)

	// Every timeline is full, and its figures are large and do not compress.
	for i := range groups {
		for timeline := &r.groups[name(i)].timeline; len(*timeline) < maxPoints; {
			last, size := timeline.last(), func() int64 { return random.Int64N(8 << 30) }
			timeline.record(Point{last.At + 3600, random.Uint32N(1e6), size(), size(), size(), last.Written + random.Uint64N(2<<30)})
		}
	}
	within("full timelines", heapInUse()-start, 70)
	// Compressing all of them would take half a minute under the race detector.
	sample := NewRecorder(nil)
	for i := range groups / 20 {
		sample.groups[name(i)] = r.groups[name(i)]
	}
	_, content := saved(t, sample)
	within("the file", 20*int64(len(content)), 45)

	start = heapInUse()
	for i := range groups {
		in := []keyspace.Match{{Group: []byte(name(i))}}
		for n := range groupHotKeys + 1 {
			r.Wrote(epoch, accounting.Change{Key: fmt.Appendf(nil, "%064d", n), Entry: accounting.Entry{Size: 100, ModRevision: 2}}, accounting.Entry{Size: 100}, in, nil)
		}
	}
	within("hot keys of 64 bytes", heapInUse()-start, 16)
	runtime.KeepAlive(r)
	runtime.KeepAlive(content)
}
