package enforce

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// A replay is what etcd does for a watch that starts far in the past. It decodes every
// revision since then, whoever's keys they are, under the lock that all writes need.
// So the watch first takes seats, as a read of that many bytes would.
//
// etcd does not say when it has finished, since a watch may match nothing, and it goes
// on after a cancel. So the seats are kept for an estimate of the time.
//
// etcd replays once for all the watches that are behind. Letting them in one by one
// would multiply its work, so those of one group that come together share a turn.

const (
	replayFrom = 1 << 20 // bytes of history
	// etcd starts a replay within syncEvery, and decodes about replayRate bytes a second.
	syncEvery     = 100 * time.Millisecond
	replayRate    = 500 << 20
	longestReplay = time.Second

	// revisionBytes is the least that a revision costs a replay.
	revisionBytes = 200
	maxMilestones = 1024
)

// replays has the turns that watches can still join, by their groups.
type replays struct {
	mu    sync.Mutex
	turns map[string]chan struct{} // closed when the turn has come
}

func (w *Watcher) replays() bool { return w.op.Size >= replayFrom }

// AwaitTurn returns once the watch may go to etcd, or ctx has ended.
func (w *Watcher) AwaitTurn(ctx context.Context) {
	if !w.replays() {
		return
	}
	e, groups := w.e, w.groupsUnder(w.e.policy.Load().Rules)
	defer e.loads.Wait(activity.Replay, groups)()
	name := strings.Join(groups, " ")
	e.replays.mu.Lock()
	turn := e.replays.turns[name]
	if turn == nil {
		turn = make(chan struct{})
		e.replays.turns[name] = turn
		go e.replay(&w.op, name, turn)
	}
	e.replays.mu.Unlock()
	nap.Until(ctx, turn, time.Time{})
}

// replay takes one turn. It belongs to no one watch, so none can end it for the others.
func (e *Enforcer) replay(op *Op, name string, turn chan struct{}) {
	c := e.NewCall(op)
	c.Authorized, c.Replay = true, true
	defer c.Rise(false)
	var rest time.Duration
	e.with(func(j *judge.Judge) { rest = j.Rest(&c.Call) })
	c.waited = rest
	nap.For(e.life, rest)
	_ = c.Sit(e.life, nil) // fails only once the Enforcer has stopped
	close(turn)

	nap.For(e.life, syncEvery)
	e.replays.mu.Lock()
	delete(e.replays.turns, name)
	e.replays.mu.Unlock()
	nap.For(e.life, min(syncEvery+time.Duration(float64(op.Size)/replayRate*float64(time.Second)), longestReplay))
}

// milestones tells how much was written since a recent revision.
type milestones struct {
	written int64       // in all
	passed  []milestone // one for about each replayFrom of it, oldest first
}

type milestone struct{ revision, before int64 }

func (m *milestones) add(revision, bytes int64) {
	n := len(m.passed)
	if n > 0 && revision <= m.passed[n-1].revision { // etcd was restored
		m.passed, n = nil, 0
	}
	if n == 0 || m.written+bytes-m.passed[n-1].before >= replayFrom {
		m.passed = append(m.passed[max(n-maxMilestones, 0):], milestone{revision, m.written})
	}
	m.written += bytes
}

func (m *milestones) since(revision int64) int64 {
	i, _ := slices.BinarySearchFunc(m.passed, revision, func(s milestone, revision int64) int { return cmp.Compare(s.revision, revision) })
	if i == len(m.passed) {
		return 0
	}
	return m.written - m.passed[i].before
}

// backlog estimates the bytes of all revisions from one on. Those that are older than
// the milestones count at the average size.
func (e *Enforcer) backlog(from int64) (bytes int64) {
	if from <= 0 {
		return 0
	}
	e.with(func(j *judge.Judge) {
		ledger := j.Ledger()
		head, compacted, all := ledger.Revision(), ledger.History().Compacted, ledger.Contents()
		if from < compacted || from > head { // etcd replays nothing
			return
		}
		seen := head + 1
		if len(e.milestones.passed) > 0 {
			seen = e.milestones.passed[0].revision
		}
		average := min(all.Bytes/max(head-compacted, 1), all.Bytes/max(all.Keys, 1)) + all.HistoryBytes/max(head-compacted, 1)
		bytes = e.milestones.since(from) + max(seen-from, 0)*average + (head-from+1)*revisionBytes
	})
	return bytes
}
