package judge

// CheckInvariants lets the tests check them without the race detector too.
func (j *Judge) CheckInvariants() { j.checkInvariants() }
