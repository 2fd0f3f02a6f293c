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

	// maxReplyBytes bounds one reply of the watch; a scan replaces a larger one.
	// The watch must not ask for fragments instead. etcd measures a fragment
	// anew after each event, so a wide delete would take it minutes.
	maxReplyBytes = 256 << 20

	// A quiet watch is probed with a read. Progress requests will not do: old
	// versions of etcd drop the replies, or send them ahead of events.
	probeInterval = time.Second
	probeTimeout  = 2 * time.Second
	failedProbes  = 2  // in a row: the link is dead
	stalledProbes = 10 // in a row that find etcd ahead: the watch is dead
	// A watch that is behind takes turns with all others that are, and a tenant's can
	// starve it. So a ledger waits only for this many probes, or as long as a scan takes.
	starvedProbes = 3
)

var errStalled = errors.New("the watch delivers nothing although etcd has newer revisions")

// keeper is what a session keeps up to date.
type keeper interface {
	apply([]accounting.Change)
	// checkRest ends the session if the rest is not worth waiting for.
	checkRest(backlog) error
	// scanTime is about how long it takes to do without the watch.
	scanTime() time.Duration
}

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
	revision int64    // every change up to here has been delivered, and none later
	head     int64    // the newest revision that etcd was asked for, or has said it will send
	replies  uint64   // how many the watch has sent
	keeper   keeper   // nil while there is no ledger to keep
	journal  *journal // nil unless a scan is running
}

// openSession opens a watch for the changes after a revision; 0 is the head.
// Nothing is read from it until start.
//
// A unary call must come just before, to make conn log in again if its token
// has expired. A watch reports that in a reply, which conn does not read.
func openSession(ctx context.Context, conn grpc.ClientConnInterface, applied int64) (*session, error) {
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
	s.stream, err = s.conn.NewStream(requireLeader(s.ctx), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, pb.Watch_Watch_FullMethodName, callOptions(maxReplyBytes)...)
	if err != nil {
		return err
	}
	// Start at the revision already applied, not one past it: old versions of
	// etcd lose a delete that is at the compact revision.
	create := &pb.WatchCreateRequest{Key: zeroKey, RangeEnd: zeroKey, StartRevision: s.revision}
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
	s.clusterID, s.head = r.clusterID, r.revision
	if s.revision != 0 {
		return nil
	}
	// A watch from "now" is safe from compaction, but does not say where it
	// began. That was no later than a head read after it.
	head, err := readHead(s.ctx, s.conn, callTimeout)
	s.revision = head.revision
	return err
}

// start delivers changes to k, which may be nil, until the session ends.
func (s *session) start(k keeper) {
	s.keeper = k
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

// catchingUp reports whether etcd may be working on a backlog for this watch.
func (s *session) catchingUp() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.revision < s.head
}

// starved reports whether a ledger has waited long enough after so many probes.
func (s *session) starved(probes int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keeper != nil && probes >= starvedProbes && time.Duration(probes)*probeInterval >= s.keeper.scanTime()
}

func (s *session) receive(r *reply) error {
	switch err := s.stream.RecvMsg(r); {
	case errors.Is(err, io.EOF):
		return errors.New("etcd closed the watch")
	case tooLarge(err):
		return outdated(reasonBacklog, "the watch has more to send at once than the proxy takes: %v", err)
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
	for {
		if err := s.receive(&r); err != nil {
			return err
		}
		if err := s.deliver(&r); err != nil {
			return err
		}
		r.trim()
	}
}

// deliver passes whole revisions on. It goes by their events alone: the header
// of a watch that is catching up runs ahead of them.
func (s *session) deliver(r *reply) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replies, s.head = s.replies+1, max(s.head, r.revision)
	changes := r.changes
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
		if s.keeper != nil {
			s.keeper.apply(changes[:n])
		}
		if s.journal != nil {
			s.journal.add(changes[:n])
		}
		s.revision, changes = revision, changes[n:]
	}
	if s.keeper == nil {
		return nil
	}
	return s.keeper.checkRest(backlogAfter(r))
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
			if stalled++; stalled == stalledProbes || s.starved(stalled) {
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
