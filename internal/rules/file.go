package rules

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/pace"
)

const (
	// pollInterval covers what notifications miss: bind mounts, network file
	// systems, a directory that is replaced.
	pollInterval = 3 * time.Second
	// maxRead is past what config.Load accepts.
	maxRead = 9 << 20
)

// file reloads the configuration file. One goroutine uses it.
//
// YAML cut at the end of a line usually still parses, and would drop the rules
// after the cut. Nothing in the text shows that, so the file must first stay
// the same for a while, and for longer if it has lost lines.
type file struct {
	path                  string
	flags                 *pflag.FlagSet
	settle, settleShorter time.Duration
	good                  string  // the text in force
	tried                 reading // the last one judged, good or bad
}

// reading is the file's text at one moment, or why there is none.
type reading struct{ text, failure string }

func newFile(path string, flags *pflag.FlagSet) *file {
	f := &file{path: path, flags: flags, settle: 250 * time.Millisecond, settleShorter: 2 * time.Second}
	f.tried = f.read()
	f.good = f.tried.text
	return f
}

func (f *file) read() reading {
	// A pipe can be read only once, and opening it again may block.
	if info, err := os.Stat(f.path); err == nil && !info.Mode().IsRegular() {
		return reading{failure: f.path + " is not a regular file"}
	}
	in, err := os.Open(f.path)
	if err != nil {
		return reading{failure: err.Error()}
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, maxRead))
	if err != nil {
		return reading{failure: err.Error()}
	}
	return reading{text: string(data)}
}

func (f *file) differs() bool { return f.path != "" && f.read() != f.tried }

// load waits until the file is stable, and loads it.
func (f *file) load(ctx context.Context) (*config.Config, error) {
	for {
		seen, since := f.read(), time.Now()
		wait := f.settle
		if strings.Count(seen.text, "\n") < strings.Count(f.good, "\n") {
			wait = f.settleShorter
		}
		for time.Since(since) < wait && ctx.Err() == nil && f.read() == seen {
			pace.Sleep(ctx, 50*time.Millisecond)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if time.Since(since) < wait {
			continue
		}
		next, err := f.judge(seen)
		if f.read() != seen { // config.Load may have read something else
			continue
		}
		if f.tried = seen; err == nil {
			f.good = seen.text
		}
		return next, err
	}
}

func (f *file) judge(r reading) (*config.Config, error) {
	switch {
	case r.failure != "":
		return nil, fmt.Errorf("read configuration: %s", r.failure)
	case blank(r.text) && !blank(f.good):
		return nil, fmt.Errorf(`%s is empty: to drop every rule, write "quotas: []"`, f.path)
	case cutOff(r.text, f.good):
		// "max_bytes: 10MiB" cut to "max_bytes: 10" would be a valid outage.
		return nil, fmt.Errorf("%s seems to be cut off in the middle of a line: if it is whole, end it with a newline", f.path)
	}
	return config.Load(f.path, f.flags)
}

// cutOff reports whether text looks like an edit of good whose writer stopped
// within a line: it is shorter, and has lost the newline at its end.
func cutOff(text, good string) bool {
	last := text[strings.LastIndexByte(text, '\n')+1:]
	if last == "" || !strings.HasSuffix(good, "\n") || strings.Count(text, "\n") >= strings.Count(good, "\n") {
		return false
	}
	for line := range strings.Lines(good) {
		if strings.TrimRight(line, "\r\n") == last {
			return false
		}
	}
	return !strings.ContainsAny(last[len(last)-1:], `]}"'`) // these close a value
}

// blank reports whether text has nothing but space, comments and document marks.
func blank(text string) bool {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if line = strings.TrimSpace(line); line != "" && line != "---" && line[0] != '#' {
			return false
		}
	}
	return true
}

// watch signals when the file may have changed. It watches directories, since
// editors and the kubelet replace the file, or a link on the way to it.
func (f *file) watch(log *zap.Logger) (touched <-chan struct{}, stop func()) {
	if f.path == "" {
		return nil, func() {}
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		log.Warn("cannot watch the configuration file: polling it", zap.Error(err))
		return nil, func() {}
	}
	target, err := filepath.EvalSymlinks(f.path)
	if err != nil {
		target = f.path
	}
	for _, path := range []string{f.path, target} {
		if err := watcher.Add(filepath.Dir(path)); err != nil {
			log.Warn("cannot watch the configuration file: polling it", zap.Error(err))
		}
	}
	signals, done := make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(done)
		for open := true; open; {
			var event fsnotify.Event
			select {
			case event, open = <-watcher.Events:
				// "..data" is the link that the kubelet swaps in a ConfigMap's volume.
				if name := filepath.Base(event.Name); name == filepath.Base(f.path) || name == filepath.Base(target) || name == "..data" {
					signal(signals)
				}
			case _, open = <-watcher.Errors: // events were lost
				signal(signals)
			}
		}
	}()
	return signals, func() {
		watcher.Close()
		<-done
	}
}
