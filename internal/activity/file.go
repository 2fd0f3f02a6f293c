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
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"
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
	Counters Counters
	Active   time.Time
	Timeline Timeline
}

// Load takes over what Keep last saved in dir. Call it before anything is
// recorded. It returns the last revision that the file covers, or 0. A file that
// cannot be read is logged and passed over.
func (r *Recorder) Load(dir string) (revision int64) {
	path := filepath.Join(dir, fileName)
	h, groups, err := readFile(path)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			r.log.Warn("the saved timelines and counters cannot be read, so they start anew", zap.String("file", path), zap.Error(err))
		}
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.week, r.totals, r.groups = h.Week, h.Totals, groups
	return h.Week.Revision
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
		groups[g.Name] = &group{Counters: g.Counters, active: g.Active, timeline: g.Timeline}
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
		select {
		case <-ctx.Done():
			last = true
		case <-time.After(savePause * time.Duration(1+size/bytesPerPause)):
		}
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
			saved = savedGroup{name, g.Counters, g.active, append(saved.Timeline[:0], g.timeline...)}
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
