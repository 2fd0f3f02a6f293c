package brake_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// TestStories plays the stories in testdata. README.md there has their language.
func TestStories(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no stories: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, story := range strings.Split("\n"+string(text), "\n== ")[1:] {
			title, lines, _ := strings.Cut(story, "\n")
			t.Run(filepath.Base(file)+"/"+title, func(t *testing.T) {
				w := newWorld(t)
				for line := range strings.Lines(lines) {
					w.play(strings.TrimSpace(line))
				}
			})
		}
	}
}

type world struct {
	*testing.T
	brake *brake.Brake
	rules *keyspace.Rules
	file  accounting.Member
}

func newWorld(t *testing.T) *world {
	rules, err := keyspace.Compile([]keyspace.Rule{{Name: "t", Prefixes: []string{"/t/{tenant}/"}}})
	if err != nil {
		t.Fatal(err)
	}
	w := &world{T: t, brake: brake.New(), rules: rules}
	w.brake.Now = time.Unix(1e9, 0)
	w.brake.SetLedger(accounting.NewLedger(rules, accounting.NewIndex(), 1))
	w.brake.Configure(keyspace.Database{Mode: keyspace.Hard, TightAt: keyspace.DefaultTightAt})
	return w
}

func (w *world) play(line string) {
	if line == "" || line[0] == '#' {
		return
	}
	command, want, _ := strings.Cut(line, " => ")
	got := w.do(strings.Fields(command))
	for i, part := range strings.Split(want, " ... ") {
		if !strings.Contains(got, part) || i == 0 && !strings.HasPrefix(got, part) {
			w.Fatalf("%s\ngot: %s", line, got)
		}
	}
}

func (w *world) do(words []string) (answer string) {
	b := w.brake
	switch words[0] {
	case "file":
		w.file = accounting.Member{Size: w.number(words[1]), InUse: w.number(words[4]), Quota: 1_000_000}
		w.sample()
	case "after":
		for range w.number(strings.TrimSuffix(words[1], "s")) * 10 {
			if b.Now = b.Now.Add(100 * time.Millisecond); b.WantsSample() {
				w.sample()
			}
		}
	case "compact":
		b.Ledger.Compact(b.Ledger.Revision())
		w.sample()
	case "stale":
		b.Stale = true
	case "direct":
		w.apply(words[1], w.number(words[2]))
	case "put", "spared":
		key, size := words[1], w.number(words[2])
		group := string(w.rules.Match([]byte(key), new(keyspace.Matches))[0].Group)
		v := b.Weigh(&brake.Write{Puts: []brake.Put{{Key: key, Group: group, Cost: accounting.Cost(size), Spared: words[0] == "spared"}}})
		if v.Answer == brake.Go {
			w.apply(key, size)
			return "go"
		}
		return fmt.Sprint([]string{brake.Wait: "wait", brake.Pace: "pace", brake.Refuse: "refuse"}[v.Answer], ": ", v.Cause)
	default:
		w.Fatalf("unknown command %q", words)
	}
	return ""
}

func (w *world) sample() {
	w.file.Asked = w.brake.Now
	w.brake.Sampled(accounting.Database{Members: []accounting.Member{w.file}, Compacted: w.brake.Ledger.History().Compacted})
}

func (w *world) apply(key string, size int64) {
	l := w.brake.Ledger
	c := accounting.Change{Key: []byte(key), Entry: accounting.Entry{Size: size, ModRevision: l.Revision() + 1}, Deleted: size == 0}
	w.brake.Applied(c, l.Apply(c), w.rules.Match(c.Key, new(keyspace.Matches)), true)
	l.Reach(c.ModRevision)
}

func (w *world) number(text string) int64 {
	n, err := strconv.ParseInt(text, 0, 64)
	if err != nil {
		w.Fatal(err)
	}
	return n
}
