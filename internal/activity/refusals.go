package activity

import (
	"maps"
	"time"
)

// Refusal is a write that did not fit.
type Refusal struct {
	At     time.Time
	Group  string // whose limit it was
	Limit  string
	Warned bool // it went through, in warn mode
}

// Refused records a refusal that a client got, or would have got in hard mode.
// It is counted for the group whose limit it was. The others are further groups
// whose write it was, which note it as their last refusal.
func (r *Recorder) Refused(refusal Refusal, text error, others []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.named(refusal.Group, refusal.At)
	counts := g.ByLimit[refusal.Limit]
	if refusal.Warned {
		g.Warned++
		counts.Warned++
		r.violation(&g.saidWarned, "hard mode would have refused a write", refusal.Group, refusal.Limit, g.Warned, text)
	} else {
		g.Rejected++
		counts.Rejected++
		r.violation(&g.saidRejected, "refused a write", refusal.Group, refusal.Limit, g.Rejected, text)
	}
	byLimit := make(map[string]Violations, len(g.ByLimit)+1)
	maps.Copy(byLimit, g.ByLimit)
	byLimit[refusal.Limit], g.ByLimit = counts, byLimit
	r.note(refusal.Group, refusal)
	for _, name := range others {
		r.note(name, refusal)
	}
}

// note lets a refusal replace one of the last minute only if it says as much: a
// real one says more than a warning, and the group's own limit more than another's.
func (r *Recorder) note(name string, next Refusal) {
	rank := func(f Refusal) (n int) {
		if !f.Warned {
			n += 2
		}
		if f.Group == name {
			n++
		}
		return n
	}
	if last := &r.named(name, next.At).LastRefusal; next.At.Sub(last.At) > time.Minute || rank(next) >= rank(*last) {
		*last = next
	}
}
