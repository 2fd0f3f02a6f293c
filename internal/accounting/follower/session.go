package follower

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

const (
	// batchChanges bounds how long one delivery holds the ledger's lock. A
	// revision is never split, so a batch may pass it.
	batchChanges = 512

	// A quiet watch is probed with a read. Progress requests will not do: old
	// versions of etcd drop the replies, or send them ahead of events.
	probeInterval = time.Second
	probeTimeout  = 2 * time.Second
	failedProbes  = 2  // in a row: the link is dead
	stalledProbes = 10 // in a row that find etcd ahead: the watch is dead
)

var errStalled = errors.New("the watch delivers nothing although etcd has newer revisions")

// session is one watch of the whole keyspace. It never resumes: any fault ends
// it, and ctx then holds the cause.
type session struct {
	conn      grpc.ClientConnInterface
	clusterID uint64
	stream    grpc.ClientStream
	ctx       context.Context
	end       context.CancelCauseFunc
	running   sync.WaitGroup

	mu       sync.Mutex
	revision int64                     // every change up to here has been delivered, and none later
	replies  uint64                    // how many the watch has sent
	apply    func([]accounting.Change) // nil while there is no ledger to keep
	journal  *journal                  // nil unless a scan is running
}

// openSession opens a watch for the changes after a revision; 0 is the head.
// Nothing is read from it until start.
func openSession(ctx context.Context, conn grpc.ClientConnInterface, applied int64) (*session, error) {
	// Besides finding etcd, this makes conn log in again if its token has
	// expired. A watch reports that in a reply, which conn does not read.
	if _, err := readHead(ctx, conn, callTimeout); err != nil {
		return nil, err
	}
	s := &session{conn: conn, revision: applied}
	s.ctx, s.end = context.WithCancelCause(ctx)
	if err := causeOf(s.ctx, s.create()); err != nil {
		s.end(err)
		return nil, err
	}
	return s, nil
}

func (s *session) create() error {
	timer := time.AfterFunc(callTimeout, func() { s.end(fmt.Errorf("etcd did not open the watch within %s", callTimeout)) })
	defer timer.Stop()
	var err error
	s.stream, err = s.conn.NewStream(requireLeader(s.ctx), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, pb.Watch_Watch_FullMethodName, callOptions...)
	if err != nil {
		return err
	}
	// Start at the revision already applied, not one past it: old versions of
	// etcd lose a delete that is at the compact revision.
	create := &pb.WatchCreateRequest{Key: zeroKey, RangeEnd: zeroKey, StartRevision: s.revision, Fragment: true}
	if err := s.stream.SendMsg(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	r := reply{kind: watchResponse}
	if err := s.receive(&r); err != nil {
		return err
	}
	if !r.created {
		return errors.New("etcd did not confirm the watch")
	}
	s.clusterID = r.clusterID
	if s.revision != 0 {
		return nil
	}
	// A watch from "now" is safe from compaction, but does not say where it
	// began. That was no later than a head read after it.
	head, err := readHead(s.ctx, s.conn, callTimeout)
	s.revision = head.revision
	return err
}

// start delivers changes to apply, which may be nil, until the session ends.
func (s *session) start(apply func([]accounting.Change)) {
	s.apply = apply
	s.running.Go(func() { s.end(s.read()) })
	s.running.Go(func() { s.end(s.probe()) })
}

// close returns once nothing more will be delivered.
func (s *session) close() {
	s.end(context.Canceled)
	s.running.Wait()
}

func (s *session) position() (revision int64, replies uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.revision, s.replies
}

func (s *session) receive(r *reply) error {
	switch err := s.stream.RecvMsg(r); {
	case errors.Is(err, io.EOF):
		return errors.New("etcd closed the watch")
	case err != nil:
		return err
	case r.compactRevision != 0:
		return outdated(reasonCompacted, "etcd has compacted up to revision %d, past the watch", r.compactRevision)
	case r.canceled:
		return fmt.Errorf("etcd canceled the watch: %s", r.cancelReason)
	}
	return nil
}

func (s *session) read() error {
	r := reply{kind: watchResponse}
	var partial []accounting.Change // the start of a revision that may go on in the next fragment
	for {
		if err := s.receive(&r); err != nil {
			return err
		}
		changes := r.changes
		var unfinished []accounting.Change
		if r.fragment {
			cut := len(changes)
			for cut > 0 && changes[cut-1].ModRevision == changes[len(changes)-1].ModRevision {
				cut--
			}
			changes, unfinished = changes[:cut], changes[cut:]
		}
		continued := len(changes) == 0 && r.fragment &&
			(len(partial) == 0 || len(unfinished) == 0 || partial[0].ModRevision == unfinished[0].ModRevision)
		if !continued && len(partial) > 0 {
			changes, partial = append(partial, changes...), nil
		}
		partial = appendCopies(partial, unfinished)
		if err := s.deliver(changes); err != nil {
			return err
		}
	}
}

// deliver passes whole revisions on. It goes by their events alone: the header
// of a watch that is catching up runs ahead of them.
func (s *session) deliver(changes []accounting.Change) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replies++
	for len(changes) > 0 && changes[0].ModRevision <= s.revision {
		changes = changes[1:]
	}
	for len(changes) > 0 {
		n, revision := 0, s.revision
		for ; n < len(changes); n++ {
			next := changes[n].ModRevision
			if next == revision {
				continue
			}
			if n >= batchChanges {
				break
			}
			// Every revision changes a key, and this watch sees all keys.
			if next != revision+1 {
				return outdated(reasonGap, "the watch went from revision %d to %d: etcd lost events or was restored", revision, next)
			}
			revision = next
		}
		if s.apply != nil {
			s.apply(changes[:n])
		}
		if s.journal != nil {
			s.journal.add(changes[:n])
		}
		s.revision, changes = revision, changes[n:]
	}
	return nil
}

// probe returns once the watch's silence proves not to be etcd's.
func (s *session) probe() error {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	var seen uint64
	var failed, stalled int
	for {
		select {
		case <-s.ctx.Done():
			return s.ctx.Err()
		case <-ticker.C:
		}
		revision, replies := s.position()
		if replies != seen {
			seen, failed, stalled = replies, 0, 0
			continue
		}
		head, err := readHead(s.ctx, s.conn, probeTimeout)
		switch {
		case err != nil:
			if failed++; failed == failedProbes {
				return fmt.Errorf("etcd does not answer: %w", err)
			}
		case head.revision > revision:
			failed = 0
			if stalled++; stalled == stalledProbes {
				return errStalled
			}
		default:
			failed, stalled = 0, 0
			if err := checkHead(head, s.clusterID, revision); err != nil {
				return err
			}
		}
	}
}
