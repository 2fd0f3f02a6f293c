package activity

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// selection is which keys a rule selects, and since when. The rules that were in
// force when the proxy first looked have no time.
type selection struct {
	Text  string
	Since time.Time
}

// Selects records the rules in force.
func (r *Recorder) Selects(now time.Time, rules []keyspace.Rule) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := &r.week
	next := make(map[string]selection, len(rules))
	for _, rule := range rules {
		s := selection{Text: rule.Selection()}
		if old := w.Selections[rule.Name]; old.Text == s.Text {
			s = old
		} else if w.KnowsRules {
			s.Since = now
		}
		next[rule.Name] = s
	}
	w.Selections, w.KnowsRules = next, true
}

// YoungerRules returns how long ago each rule was added or came to select other
// keys, for those where that was within the week and after the watch began.
func (r *Recorder) YoungerRules(now time.Time) map[string]time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	ages := map[string]time.Duration{}
	for name, s := range r.week.Selections {
		if age := now.Sub(s.Since); age < Week && s.Since.After(r.week.Began) {
			ages[name] = max(age, 0)
		}
	}
	return ages
}
