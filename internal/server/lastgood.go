package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"
	"go.yaml.in/yaml/v3"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// A reload that rejects the file does no harm, so the mistake can go unnoticed
// until the next start fails on it, and takes the proxy's clients down with it. So
// a rejection saves the configuration in force, and a start that meets the very same
// text goes on with that. Any other bad text still fails the start: it has just been
// written, and its author should hear of it. A good file deletes the copy.
//
// A broken file cannot say where data_dir is. So the copy lies in the data_dir that a
// flag or a variable gives, and otherwise in the state directory.
//
// People paste secrets into comments and into mistakes. So the copy holds only the
// settings, which name secrets by their files, and a hash of the rejected text.

// lastGoodPath returns where the copy for a file lies, or "" for nowhere.
func (f *File) lastGoodPath(stateDir string) string {
	dir := cmp.Or(config.DataDirOutsideFile(f.flags), stateDir)
	path, err := filepath.Abs(f.path)
	if dir == "" || config.IsOff(dir) || f.path == "" || err != nil {
		return ""
	}
	sum := sha256.Sum256([]byte(path))
	return filepath.Join(dir, fmt.Sprintf("quotaproxy-last-good-%x.yaml", sum[:8]))
}

// heading is the first line of a copy that stands in for r.
func (r reading) heading() []byte {
	return fmt.Appendf(nil, "# In force when quotaproxy rejected the text with SHA-256 %x\n", sha256.Sum256([]byte(r.text+r.failure)))
}

// readLastGood returns the copy that stands in for the text last read, or nil.
func (f *File) readLastGood() *config.Config {
	read := make(chan []byte, 1)
	go func() {
		data, _ := os.ReadFile(f.lastGood) // with no copy, the file's own error counts
		read <- data
	}()
	select {
	case data := <-read:
		if bytes.HasPrefix(data, f.seen.heading()) {
			cfg, _ := config.LoadText(f.lastGood, data, f.flags)
			return cfg
		}
	case <-time.After(diskPatience):
	}
	return nil
}

// rejection is a text that was not loaded, and what stayed in force.
type rejection struct {
	text    reading
	inForce *config.Config
}

// keepLastGood makes the copy follow s.rejected. It is a loop of its own, so that
// a hung disk cannot hold up a reload.
func (s *Server) keepLastGood(ctx context.Context) {
	path := s.File.lastGood
	var kept *rejection
	for last := false; ; last = !nap.Until(ctx, s.judged, time.Time{}) {
		switch r := s.rejected.Load(); {
		case r == nil || config.IsOff(r.inForce.DataDir):
			_ = os.Remove(path) // there is seldom one
		case r != kept && r.text.failure != notRegular: // a pipe's text is unknown
			if err := writeLastGood(path, r); err != nil {
				s.Log.Error("cannot save the last good configuration, so a restart would fail", zap.Error(err))
			} else {
				kept = r
				s.Log.Info("saved the last good configuration, for a restart", zap.String("copy", path))
			}
		}
		if last {
			return
		}
	}
}

func writeLastGood(path string, r *rejection) error {
	if path == "" {
		return errNoStateDir
	}
	text, err := yaml.Marshal(r.inForce)
	if err := cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	return renameio.WriteFile(path, append(r.text.heading(), text...), 0o600, renameio.WithTempDir(filepath.Dir(path)))
}
