package activity

import (
	"maps"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestARulesAgeSurvivesARestart(t *testing.T) {
	rule := func(name, prefix string) keyspace.Rule { return keyspace.Rule{Name: name, Prefixes: []string{prefix}} }
	r := NewRecorder(nil)
	r.Watching(epoch)
	restartWith := func(hour time.Duration, rules ...keyspace.Rule) {
		dir, _ := saved(t, r)
		r = NewRecorder(nil)
		r.Restore(Read(dir, r.log))
		r.Selects(epoch.Add(hour*time.Hour), rules)
	}
	restartWith(1, rule("same", "/a/"), rule("edited", "/b/")) // from a file that names no rules
	restartWith(2, rule("same", "/a/"), rule("edited", "/b/"), rule("added", "/c/"))
	restartWith(3, rule("same", "/a/"), rule("edited", "/d/"), rule("added", "/c/"))
	if got := r.YoungerRules(epoch.Add(4 * time.Hour)); !maps.Equal(got, map[string]time.Duration{"added": 2 * time.Hour, "edited": time.Hour}) {
		t.Errorf("the younger rules are %v", got)
	}
	if got := r.YoungerRules(epoch.Add(2 * Week)); len(got) > 0 {
		t.Errorf("after two weeks the younger rules are %v", got)
	}
}
