package judge

// WaitsForWrites reports whether a ticket that needs its Turn waits for other
// writes, and not for the brake or a stale ledger.
func (t *Ticket) WaitsForWrites() bool {
	return len(t.queues) > 0 || t.branches[0].behind != nil || t.branches[1].behind != nil
}
