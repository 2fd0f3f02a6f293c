package server

import (
	"errors"
	"fmt"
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

	notRegular = "read configuration: it is not a regular file"
)

// File is a configuration file that a Server follows. One goroutine uses it.
//
// YAML cut at the end of a line usually still parses, and would drop the rules
// after the cut. Nothing in the text shows that, so the file must first stay
// the same for one poll, and for longer if it has lost lines.
type File struct {
	path    string
	flags   *pflag.FlagSet
	good    string // the text in force
	inForce *config.Config
	tried   reading   // the last one judged, good or bad
	seen    reading   // the last one read
	since   time.Time // when seen was first read

	lastGood string // the path of the copy; "" for none
	broken   error  // why the start used that copy, until a good text has been loaded
}

// reading is the file's text at one moment, or why there is none.
type reading struct{ text, failure string }

// OpenFile is config.Load that also remembers the very text that it loaded, so
// that any later edit is noticed, however soon it comes. If a reload has rejected
// that text, it returns the last good configuration. stateDir is as in Options.
func OpenFile(path string, flags *pflag.FlagSet, stateDir string) (*File, *config.Config, error) {
	f := &File{path: path, flags: flags, inForce: config.Default()}
	f.seen, f.lastGood = f.read(), f.lastGoodPath(stateDir)
	f.tried = f.seen
	first := f.seen
	if first.failure == notRegular { // a pipe will do for the start
		first = f.readText()
	}
	cfg, err := f.parse(first)
	// A reload also rejects some valid texts. With no copy, Start is the judge of those.
	doubt := err
	if doubt == nil {
		doubt = checkStartable(f.inForce, cfg)
	}
	if doubt == nil && !strings.HasSuffix(first.text, "\n") {
		doubt = f.errCutOff()
	}
	if doubt != nil && f.lastGood != "" {
		if good := f.readLastGood(); good != nil {
			cfg, err, f.broken = good, nil, doubt
		}
	}
	// Even a broken text is the nearest to the good one, to compare the next edit with.
	f.good, f.inForce = f.seen.text, cfg
	return f, cfg, err
}

func (f *File) read() reading {
	// A pipe can be read only once, and opening it again may block.
	if info, err := os.Stat(f.path); err == nil && !info.Mode().IsRegular() {
		return reading{failure: notRegular}
	}
	return f.readText()
}

func (f *File) readText() reading {
	data, err := config.Read(f.path)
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
	switch text := f.seen.text; {
	case f.broken != nil && text == f.good && text != "" && !strings.HasSuffix(text, "\n"):
		return nil, f.broken // it may be cut off, and the whole text is no longer known
	case cutOff(text, f.good):
		// "max_bytes: 10MiB" cut to "max_bytes: 10" would be a valid outage.
		return nil, f.errCutOff()
	}
	cfg, err := f.parse(f.seen)
	if err != nil {
		return nil, err
	}
	if err := checkStartable(f.inForce, cfg); err != nil {
		return nil, err
	}
	f.good, f.inForce, f.broken = f.seen.text, cfg, nil
	return cfg, nil
}

func (f *File) parse(r reading) (*config.Config, error) {
	if r.failure != "" {
		return nil, errors.New(r.failure)
	}
	if err := config.CheckNotEmpty(f.path, r.text); err != nil && f.path != "" {
		return nil, err
	}
	return config.LoadText(f.path, []byte(r.text), f.flags)
}

func (f *File) errCutOff() error {
	return fmt.Errorf("%s seems to be cut off in the middle of a line: if it is whole, end it with a newline", f.path)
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
