package follower

import (
	"bytes"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// journal keeps a session's changes while a scan runs.
type journal struct {
	session *session
	changes []accounting.Change // not yet replayed; guarded by session.mu
	grown   chan struct{}
}

// record starts a journal at the session's revision. A session has at most one.
func (s *session) record() *journal {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.journal = &journal{session: s, grown: make(chan struct{}, 1)}
	return s.journal
}

func (j *journal) close() {
	j.session.mu.Lock()
	defer j.session.mu.Unlock()
	j.session.journal = nil
}

func (j *journal) add(changes []accounting.Change) {
	j.changes = appendCopies(j.changes, changes)
	select {
	case j.grown <- struct{}{}:
	default:
	}
}

// scan reads every key and waits for the watch to pass the newest page. The
// result is exact only after replay.
func (j *journal) scan(p *pager, base *accounting.Index, progress func(keys int64)) (*accounting.Index, error) {
	s := j.session
	index, newest, err := readKeys(s.ctx, p, base, progress)
	for err == nil {
		if revision, _ := s.position(); revision >= newest {
			return index, nil
		}
		select {
		case <-j.grown:
		case <-s.ctx.Done():
			err = s.ctx.Err()
		}
	}
	return nil, causeOf(s.ctx, err)
}

// replay brings index to the session's revision, and calls then before the
// watch can move on.
func (j *journal) replay(index *accounting.Index, then func(revision int64)) {
	s := j.session
	// The bulk goes first, without holding the watch up.
	s.mu.Lock()
	bulk := j.changes
	j.changes = nil
	s.mu.Unlock()
	applyTo(index, bulk)

	s.mu.Lock()
	defer s.mu.Unlock()
	applyTo(index, j.changes)
	j.changes = nil
	then(s.revision)
}

func applyTo(index *accounting.Index, changes []accounting.Change) {
	for _, change := range changes {
		if change.Deleted {
			index.Delete(change.Key)
		} else {
			index.Set(change.Key, change.Entry)
		}
	}
}

// appendCopies appends changes that no longer depend on a reply's buffer.
func appendCopies(to, changes []accounting.Change) []accounting.Change {
	for _, change := range changes {
		change.Key = bytes.Clone(change.Key)
		to = append(to, change)
	}
	return to
}
