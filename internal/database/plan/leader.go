package plan

import "time"

// A defragmentation is long if an earlier one took more than shortPause, or if this
// much is in use, which takes about as long to copy.
const (
	shortPause = 2 * time.Second
	longFile   = 128 << 20
)

// sparingLeases returns the step that defragments, or one that must come first.
//
// A leader renews no lease while it is defragmented, but still ends those that run
// out, so clients would lose their locks. It therefore hands over first if its
// pause may be long. It does not otherwise, because a write that is on its way
// during a change of leader can time out.
func (p *Planner) sparingLeases(e Etcd, s Step) Step {
	if voters := e.Voters(); s.Member.Leader && len(voters) > 1 && (p.slow || s.Member.InUse >= longFile) {
		return p.unlessResting(Step{Action: HandOver, Member: s.Member, Heir: voters[0]}, e.Ended)
	}
	p.began = e.Ended
	return s
}
