package follower

import (
	"bytes"
	"context"
	"errors"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// follow runs one session, and returns why it ended.
func (f *Follower) follow(ctx context.Context) error {
	index, revision := f.sink.Snapshot()
	f.revision.Store(revision)
	if index == nil {
		index, f.outdated = accounting.NewIndex(), outdated(reasonStart, "there is no ledger yet")
	}
	head, err := readHead(ctx, f.conn, callTimeout)
	if err != nil {
		return err
	}
	if f.outdated != nil {
		revision = 0
	} else if err := checkHead(head, f.clusterID.Load(), revision); err != nil {
		return err
	} else if err := checkBacklog(ctx, f.conn, index, revision, head); err != nil {
		return err
	}
	s, err := openSession(ctx, f.conn, revision)
	if err != nil {
		return err
	}
	defer s.close()
	err = f.keep(s, index)
	// etcd finishes a pass over a backlog even if the watch has gone. If it is
	// too busy with that to answer, asking again would only add to its work.
	if f.outdated == nil && s.catchingUp() && (errors.Is(err, errStalled) || status.Code(err) == codes.DeadlineExceeded) {
		return outdated(reasonBacklog, "etcd did not send the revisions after %d in time: %v", f.revision.Load(), err)
	}
	return err
}

// keep brings the ledger in step with a session, and returns why that ended.
func (f *Follower) keep(s *session, index *accounting.Index) error {
	begin := f.resume
	if f.outdated != nil {
		begin = f.rebuild
	}
	if err := begin(s, index); err != nil {
		return causeOf(s.ctx, err)
	}
	f.outdated, f.complained = nil, time.Time{}
	f.following.Store(s)
	defer f.following.Store(nil)
	f.sink.Following()
	f.rulesChanged()
	return f.auditUntilEnd(s)
}

// resume keeps the ledger, if it is of etcd's history. The watch is already
// open, so a restore after the check breaks it.
func (f *Follower) resume(s *session, index *accounting.Index) error {
	if err := checkHistory(s.ctx, f.conn, f.clusterID.Load(), index, s.revision); err != nil {
		return err
	}
	f.clusterID.Store(s.clusterID)
	f.audits.resumed(time.Now(), index.Len())
	f.log.Info("following etcd from the ledger's revision", zap.Int64("revision", s.revision), zap.Int("keys", index.Len()))
	s.start(f)
	return nil
}

func (f *Follower) rebuild(s *session, old *accounting.Index) error {
	began := time.Now()
	j := s.record()
	defer j.close()
	s.start(nil)
	reported := began
	index, err := j.scan(&pager{conn: f.conn, noStream: f.scanFailed}, old, func(keys int64) {
		if time.Since(reported) > complaintInterval {
			reported = time.Now()
			f.log.Info("still scanning etcd", zap.Int64("keys", keys))
		}
	})
	if f.scanFailed = err != nil; err != nil {
		return err
	}
	j.replay(index, func(revision int64) {
		keys := index.Len()
		f.revision.Store(revision)
		f.found(s.clusterID)
		f.sink.Replace(index, revision)
		f.clusterID.Store(s.clusterID)
		s.keeper = f
		f.log.Info("built the ledger from a scan of etcd", zap.String("reason", string(f.outdated.reason)),
			zap.Int64("revision", revision), zap.Int("keys", keys), zap.Duration("took", time.Since(began)))
	})
	f.metrics.rebuilds.WithLabelValues(string(f.outdated.reason)).Inc()
	f.audits.scanned(time.Now())
	return nil
}

func (f *Follower) apply(changes []accounting.Change) {
	f.revision.Store(changes[len(changes)-1].ModRevision)
	f.sink.Apply(changes)
	for i := range changes {
		if bytes.HasPrefix(changes[i].Key, []byte(keyspace.ReservedPrefix)) {
			f.rulesChanged()
			return
		}
	}
}
