package brake_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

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
				w := newWorld(t, 1_000_000)
				for line := range strings.Lines(lines) {
					w.play(strings.TrimSpace(line))
				}
			})
		}
	}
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
	case "rule":
		w.addRule(words[1], words[2])
	case "promise":
		w.policy.Stored[words[1]] = keyspace.Settings{MinBytes: new(w.number(words[2]))}
		b.Configure(w.policy, w.ledger)
	case "promised":
		return fmt.Sprint(b.Promised(words[1]), " bytes")
	case "mode":
		w.policy.Database.Mode = map[string]keyspace.Mode{"hard": keyspace.Hard}[words[1]]
		b.Configure(w.policy, w.ledger)
	case "file":
		w.size, w.foreign = w.number(words[1]), w.number(words[4])-w.inUse()+w.foreign
		w.sample()
	case "after":
		w.pass(time.Duration(w.number(strings.TrimSuffix(words[1], "s"))) * time.Second)
	case "compact":
		w.compact()
	case "stale":
		b.SetStale(true)
	case "restart":
		w.restart()
	case "room":
		return fmt.Sprint(b.State().Room/10_000, "%")
	case "held":
		return fmt.Sprint(len(b.Held()), " ", b.Held())
	case "direct":
		w.apply(words[1], w.number(words[2]))
	case "put", "spared":
		return say(w.put(words[1], w.number(words[2]), words[0] == "spared"))
	case "send", "system":
		write := w.write(words[1], w.number(words[2]), words[0] == "system")
		write.Puts[0].System = words[0] == "system"
		v := b.Weigh(write)
		if v.Answer == brake.Go {
			b.Admit(write)
		}
		return say(v)
	case "each", "flood":
		names := int(w.number(words[1]))
		for n, held := 0, 0; words[0] == "each" && n < names || words[0] == "flood" && held < min(names, 50); n++ {
			if n == 100_000 {
				w.Fatal("the flood was never held back")
			}
			line := strings.NewReplacer("{}", fmt.Sprint(n%names), "{n}", fmt.Sprint(n)).Replace(strings.Join(words[2:], " "))
			for answer = "wait"; strings.HasPrefix(answer, "wait"); w.pass(100 * time.Millisecond) {
				for command := range strings.SplitSeq(line, ";") {
					answer = w.do(strings.Fields(command))
				}
			}
			if held++; answer == "go" {
				held = 0
			}
		}
		w.pass(time.Second)
	default:
		w.Fatalf("unknown command %q", words)
	}
	return answer
}

func say(v brake.Verdict) string {
	if v.Answer == brake.Go {
		return "go"
	}
	answer := []string{brake.Wait: "wait", brake.Pace: "pace", brake.Refuse: "refuse"}[v.Answer]
	return fmt.Sprintf("%s, %s: %s", answer, v.Cause.Reason, v.Cause)
}

func (w *world) number(text string) int64 {
	n, err := strconv.ParseInt(text, 0, 64)
	if err != nil {
		w.Fatal(err)
	}
	return n
}
