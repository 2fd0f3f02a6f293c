package enforce

import (
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
)

// Ticket has a write's verdict, and holds room for the branches that may run.
// Report the outcome through one of its methods before answering the client.
// Only the first report counts.
type Ticket struct {
	*judge.Ticket
	e     *Enforcer
	ended bool
}

// Committed reports that etcd applied the write at revision.
func (t *Ticket) Committed(revision int64) {
	t.report(func(j *judge.Judge, t *judge.Ticket) { j.Committed(t, revision) })
}

// NotWritten reports that etcd certainly put no key.
func (t *Ticket) NotWritten() { t.report((*judge.Judge).Release) }

// Ended reports that etcd has finished with the write, and may have applied it.
func (t *Ticket) Ended() { t.report((*judge.Judge).Ended) }

// Unknown reports that the write may have been applied, or may yet be.
func (t *Ticket) Unknown() { t.report((*judge.Judge).Unknown) }

func (t *Ticket) report(outcome func(*judge.Judge, *judge.Ticket)) {
	if !t.ended {
		t.ended = true
		t.e.with(func(j *judge.Judge) { outcome(j, t.Ticket) })
	}
}

// Ran reports the deletes of a request that etcd ran at revision; succeeded says
// which branch of a Txn that was. It goes before the report on the request's ticket.
func (e *Enforcer) Ran(op *Op, succeeded bool, revision int64) {
	ops := op.Else
	switch {
	case op.Kind == Delete:
		ops = []Op{*op}
	case succeeded:
		ops = op.Then
	}
	if slices.ContainsFunc(ops, func(op Op) bool { return op.Kind == Delete }) {
		e.with(func(j *judge.Judge) { j.Deleted(ops, revision) })
	}
}
