package follower

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

const (
	// The audit that confirms a resumed history waits for the rush after a
	// restart to pass, and longer the more it will cost.
	confirmDelay       = time.Second
	confirmDelayPerKey = 30 * time.Microsecond
	// However often the link breaks, etcd rests this many times as long as the
	// last audit took.
	auditRest = 10
)

// schedule says when the next audit is due. It outlives sessions.
type schedule struct {
	interval time.Duration // 0: audit only to confirm a history
	due      time.Time     // zero: never
	rested   time.Time
}

// scanned notes a finished scan.
func (s *schedule) scanned(now time.Time) {
	s.due = time.Time{}
	if s.interval > 0 {
		s.due = now.Add(s.interval)
	}
}

// resumed asks for an audit soon, without putting off one that is due sooner.
func (s *schedule) resumed(now time.Time, keys int) {
	due := now.Add(confirmDelay + time.Duration(keys)*confirmDelayPerKey)
	if s.due.IsZero() || due.Before(s.due) {
		s.due = due
	}
	if s.due.Before(s.rested) {
		s.due = s.rested
	}
}

// auditUntilEnd runs each audit that falls due, and returns why the session ended.
func (f *Follower) auditUntilEnd(s *session) error {
	for {
		var due <-chan time.Time
		if !f.audits.due.IsZero() {
			due = time.After(time.Until(f.audits.due))
		}
		select {
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case <-due:
		}
		began := time.Now()
		err := f.audit(s)
		now := time.Now()
		f.audits.rested = now.Add(auditRest * now.Sub(began))
		if err == nil {
			f.audits.scanned(now)
			continue
		}
		f.metrics.audits.WithLabelValues(auditFailed).Inc()
		f.audits.due = f.audits.rested.Add(confirmDelay)
		if s.ctx.Err() == nil {
			f.audits.due = f.audits.due.Add(complaintInterval)
			f.log.Warn("audit failed; it will be tried again", zap.Error(WithAdvice(err, f.user)))
		}
	}
}

// audit compares the ledger with a scan, and replaces it if they differ. The
// watch keeps the ledger current meanwhile.
func (f *Follower) audit(s *session) error {
	j := s.record()
	defer j.close()
	base, _ := f.sink.Snapshot()
	index, err := j.scan(&pager{conn: f.conn, guide: base}, base, halfSpeed(s.ctx))
	if err != nil {
		return err
	}
	var ledger *accounting.Index
	var revision int64
	j.replay(index, func(int64) { ledger, revision = f.sink.Snapshot() })

	var drift int
	var example string
	for change := range accounting.Diff(ledger, index) {
		if drift++; drift == 1 {
			example = keyspace.Shorten(keyspace.Escape(change.Key))
		}
	}
	f.metrics.drift.Set(float64(drift))
	if drift == 0 {
		f.metrics.audits.WithLabelValues(auditClean).Inc()
		f.log.Debug("audit found the ledger exact", zap.Int64("revision", revision))
		return nil
	}
	f.log.Warn("audit found that the ledger differs from etcd, which may have been restored; repairing it",
		zap.Int("drift_keys", drift), zap.String("first_key", example), zap.Int64("revision", revision))
	j.replay(index, func(at int64) { f.sink.Replace(index, at) })
	f.metrics.rebuilds.WithLabelValues(string(reasonDrift)).Inc()
	f.metrics.audits.WithLabelValues(auditRepaired).Inc()
	f.rulesChanged()
	return nil
}

// halfSpeed returns a progress callback that rests after each page for as long
// as the page took, to leave etcd and this process room for clients.
func halfSpeed(ctx context.Context) func(int64) {
	resumed := time.Now()
	return func(int64) {
		nap.For(ctx, min(time.Since(resumed), time.Second))
		resumed = time.Now()
	}
}
