package server

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/quotaproxy/quotaproxy/config"
)

const (
	// pollInterval is how often the file is read. Unlike notifications, reading
	// also sees through swapped links, bind mounts and network file systems.
	pollInterval = 250 * time.Millisecond
	// settleShorter is how long a file that has lost lines must stay the same.
	settleShorter = 2 * time.Second
	// maxRead is past what config.Load accepts.
	maxRead = 9 << 20
)

// File is a configuration file that a Server follows. One goroutine uses it.
//
// YAML cut at the end of a line usually still parses, and would drop the rules
// after the cut. Nothing in the text shows that, so the file must first stay
// the same for one poll, and for longer if it has lost lines.
type File struct {
	path  string
	flags *pflag.FlagSet
	good  string    // the text in force
	tried reading   // the last one judged, good or bad
	seen  reading   // the last one read
	since time.Time // when seen was first read
}

// reading is the file's text at one moment, or why there is none.
type reading struct{ text, failure string }

// OpenFile is config.Load that also remembers the very text that it loaded, so
// that any later edit is noticed, however soon it comes.
func OpenFile(path string, flags *pflag.FlagSet) (*File, *config.Config, error) {
	f := &File{path: path, flags: flags}
	f.seen = f.read()
	cfg, err := f.load()
	if f.seen.failure != "" { // no file or a pipe will do for the start
		cfg, err = config.Load(path, flags)
	}
	return f, cfg, err
}

func (f *File) read() reading {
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

// poll reads the file, and reports whether it has been the same for long enough to be loaded.
func (f *File) poll(now time.Time) (settled bool) {
	if r := f.read(); r != f.seen {
		f.seen, f.since = r, now
	}
	if strings.Count(f.seen.text, "\n") < strings.Count(f.good, "\n") {
		return now.Sub(f.since) >= settleShorter
	}
	return now.Sub(f.since) >= pollInterval
}

func (f *File) edited() bool { return f.seen != f.tried }

// load judges the text that was last read.
func (f *File) load() (*config.Config, error) {
	f.tried = f.seen
	switch r := f.seen; {
	case r.failure != "":
		return nil, fmt.Errorf("read configuration: %s", r.failure)
	case blank(r.text) && !blank(f.good):
		return nil, fmt.Errorf(`%s is empty: to drop every rule, write "quotas: []"`, f.path)
	case cutOff(r.text, f.good):
		// "max_bytes: 10MiB" cut to "max_bytes: 10" would be a valid outage.
		return nil, fmt.Errorf("%s seems to be cut off in the middle of a line: if it is whole, end it with a newline", f.path)
	}
	cfg, err := config.LoadText(f.path, []byte(f.seen.text), f.flags)
	if err == nil {
		f.good = f.seen.text
	}
	return cfg, err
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
