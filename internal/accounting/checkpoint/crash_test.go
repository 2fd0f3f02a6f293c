package checkpoint

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

const victimDir = "CHECKPOINT_TEST_VICTIM_DIR"

// crashStory has saves of one block and of several, and wears files out.
func crashStory() func() accounting.State {
	story := newStory(25_000)
	return func() accounting.State {
		if story.state.Revision%2 == 1 {
			return story.next(30)
		}
		return story.next(15_000)
	}
}

func TestKillLeavesOneWholeRevision(t *testing.T) {
	if dir := os.Getenv(victimDir); dir != "" {
		s, _ := open(t, dir)
		next := crashStory()
		var states []accounting.State
		for range 6 {
			states = append(states, next())
		}
		for _, state := range states {
			must(t, s.Save(state, clusterID))
			fmt.Println(state.Revision)
		}
		return
	}
	next := crashStory()
	var states []accounting.State
	for range 6 {
		states = append(states, next())
	}
	for round := range 5 {
		dir := t.TempDir()
		victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		victim.Env = append(os.Environ(), victimDir+"="+dir)
		out, err := victim.StdoutPipe()
		must(t, err)
		must(t, victim.Start())
		lines, confirmed := bufio.NewReader(out), int64(0)
		for confirmed <= int64(round) && err == nil {
			_, err = fmt.Fscanln(lines, &confirmed)
		}
		time.Sleep(time.Duration(round*round) * time.Millisecond) // to vary the moment, not to wait
		_ = victim.Process.Kill()
		_ = victim.Wait()
		must(t, err)

		s, logs := open(t, dir)
		got, _, ok := s.Load()
		if !ok || got.Revision < confirmed {
			t.Fatalf("revision %d was saved, but Load gave %d; log: %v", confirmed, got.Revision, logs.All())
		}
		wantState(t, got, states[got.Revision-1])
	}
}
