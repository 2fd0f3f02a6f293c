package activity

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// The file is a gzip stream, whose checksum finds damage, of gob values: a
// header, and then each group. gob lets fields come and go, so only a change of
// meaning needs a new format.
const (
	fileName   = "quotaproxy-activity"
	fileFormat = 1

	// A large file is saved less often, since the disk may be etcd's too.
	savePause     = time.Minute
	bytesPerPause = 4 << 20
)

type header struct {
	Format int
	Week   week
	Totals Totals
}

type savedGroup struct {
	Name     string
	Counts   Counters
	Active   time.Time
	Timeline Timeline

	Counters *fixedCounters // only read, in place of Counts
}

// fixedCounters is how files from before ByLimit was a map hold Counters.
type fixedCounters struct {
	WrittenBytes, Paced uint64
	Violations          Violations
	ByLimit             [4]Violations
	Changed             time.Time
	LastRefusal         Refusal
}

func (f *fixedCounters) migrate() Counters {
	c := Counters{WrittenBytes: f.WrittenBytes, Paced: f.Paced, Violations: f.Violations, Changed: f.Changed, LastRefusal: f.LastRefusal}
	c.ByLimit = map[string]Violations{
		"max_bytes": f.ByLimit[0], "max_keys": f.ByLimit[1], "max_write_rate": f.ByLimit[2], "database": f.ByLimit[3],
	}
	maps.DeleteFunc(c.ByLimit, func(_ string, v Violations) bool { return v == Violations{} })
	return c
}

// Saved is what Keep last saved. The zero Saved is nothing.
type Saved struct {
	header
	groups map[string]*group
}

// Read reads the file in dir. One that cannot be read is logged and passed over.
func Read(dir string, log *zap.Logger) Saved {
	path := filepath.Join(dir, fileName)
	h, groups, err := readFile(path)
	if err == nil {
		return Saved{h, groups}
	}
	if !errors.Is(err, fs.ErrNotExist) {
		log.Warn("the saved timelines and counters cannot be read, so they start anew", zap.String("file", path), zap.Error(err))
	}
	return Saved{}
}

// Restore takes over what was saved. Call it before anything is recorded. It
// returns the last revision that the file covers, or 0.
func (r *Recorder) Restore(s Saved) (revision int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.week, r.totals = s.Week, s.Totals
	maps.Copy(r.groups, s.groups)
	return s.Week.Revision
}

func readFile(path string) (h header, groups map[string]*group, err error) {
	file, err := os.Open(path)
	if err != nil {
		return h, nil, err
	}
	defer file.Close()
	// The checksum comes last, and nothing is decoded before it has been checked.
	zipped, err := gzip.NewReader(file)
	if err != nil {
		return h, nil, err
	}
	_, err = io.Copy(io.Discard, zipped) //nolint:gosec // the proxy's own file
	if _, seekErr := file.Seek(0, io.SeekStart); cmp.Or(err, seekErr) != nil {
		return h, nil, cmp.Or(err, seekErr)
	}
	decoder := gob.NewDecoder(zipped)
	if err := cmp.Or(zipped.Reset(file), decoder.Decode(&h)); err != nil {
		return h, nil, err
	}
	if h.Format != fileFormat {
		return h, nil, fmt.Errorf("it has format %d, and this version reads %d", h.Format, fileFormat)
	}
	groups = map[string]*group{}
	for {
		var g savedGroup
		err := decoder.Decode(&g)
		if errors.Is(err, io.EOF) {
			return h, groups, cmp.Or(h.Week.All.check(), h.Week.File.check())
		}
		if err := cmp.Or(err, g.Timeline.check()); err != nil {
			return h, nil, err
		}
		if g.Counters != nil {
			g.Counts = g.Counters.migrate()
		}
		groups[g.Name] = &group{Counters: g.Counts, active: g.Active, timeline: g.Timeline}
	}
}

// check verifies what the other methods rely on.
func (t Timeline) check() error {
	if len(t) > maxPoints || !slices.IsSortedFunc(t, func(a, b Point) int { return cmp.Compare(a.At, b.At) }) {
		return errors.New("a timeline is too long or out of order")
	}
	return nil
}

// Keep saves the timelines and counters in dir from time to time, and once more
// when ctx ends. The caller must have the directory to itself.
func (r *Recorder) Keep(ctx context.Context, dir string) {
	path, failing := filepath.Join(dir, fileName), false
	for size, last := int64(0), false; !last; {
		last = !nap.For(ctx, savePause*time.Duration(1+size/bytesPerPause))
		var err error
		if size, err = r.save(path); err != nil && !failing {
			r.log.Warn("the timelines and counters cannot be saved, so a restart would lose the latest", zap.String("file", path), zap.Error(err))
		}
		failing = err != nil
	}
}

// save replaces the file in one step, so that a crash leaves the old one.
func (r *Recorder) save(path string) (size int64, err error) {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, err
	}
	defer os.Remove(file.Name())
	buffered := bufio.NewWriterSize(file, 256<<10)
	zipped, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // fails only on a bad level
	err = cmp.Or(r.encode(gob.NewEncoder(zipped)), zipped.Close(), buffered.Flush(), file.Sync())
	size, _ = file.Seek(0, io.SeekCurrent) // it only sets the pause
	if err := cmp.Or(err, file.Close()); err != nil {
		return 0, err
	}
	return size, os.Rename(file.Name(), path)
}

// encode lets writes be recorded meanwhile. After a crash, those may therefore
// be counted again.
func (r *Recorder) encode(to *gob.Encoder) error {
	r.mu.Lock()
	h := header{fileFormat, r.week, r.totals}
	h.Week.Gaps, h.Week.All, h.Week.File = slices.Clone(h.Week.Gaps), slices.Clone(h.Week.All), slices.Clone(h.Week.File)
	r.mu.Unlock()
	if err := to.Encode(h); err != nil {
		return err
	}
	var saved savedGroup
	for name := range r.Groups() {
		r.mu.Lock()
		g := r.groups[name]
		if g != nil {
			saved = savedGroup{Name: name, Counts: g.Counters, Active: g.active, Timeline: append(saved.Timeline[:0], g.timeline...)}
		}
		if r.mu.Unlock(); g == nil {
			continue
		}
		if err := to.Encode(&saved); err != nil {
			return err
		}
	}
	return nil
}
