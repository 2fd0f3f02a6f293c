package judge

import "time"

// CheckInvariants lets the tests check them without the race detector too.
func (j *Judge) CheckInvariants() { j.checkInvariants() }

// SeemsAlone reports whether the judge does without a share for want of company.
func (j *Judge) SeemsAlone() bool { return j.seemsAlone() }

// SawOthers returns when the watch last showed a put that the judge took for another's.
func (j *Judge) SawOthers() time.Time { return j.company.others }
