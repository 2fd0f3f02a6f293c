package plan

import "time"

const firstRest = 10 * time.Second

// longestRest is longer for a defragmentation, whose failure may have been the
// member's crash, from a full disk or a liveness probe.
func longestRest(a Action) time.Duration {
	if a == Defragment {
		return time.Hour
	}
	return 10 * time.Minute
}

// rest keeps an action that does not help from being repeated in a loop.
type rest struct {
	until  time.Time
	length time.Duration
	cause  string
}

// rest triples the pause before the action's next use, unless the last is long ago.
func (p *Planner) rest(a Action, now time.Time, cause string) {
	last, length := p.rests[a], firstRest
	if now.Sub(last.until) < longestRest(a) {
		length = min(3*last.length, longestRest(a))
	}
	p.rests[a] = rest{now.Add(length), length, cause}
}

// unlessResting returns the step, or else a wait for the end of its action's rest.
func (p *Planner) unlessResting(s Step, now time.Time) Step {
	if r := p.rests[s.Action]; now.Before(r.until) {
		return Because(Resting, s.Member, "%s; the next try comes %s after it", r.cause, r.length)
	}
	return s
}
