package proxy

import (
	"context"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/proxy/wire"
)

// etcd answers each request for a new watch once, in order, and clients rely on that
// order. So a watch is turned down by sending etcd one that it will not create, and
// changing only the reason in its answer.
var emptyWatch = &pb.WatchCreateRequest{Key: []byte{1}, RangeEnd: []byte{1}}

const (
	// watcherBytes is about what the proxy keeps for a watch, beside its keys.
	watcherBytes = 400
	// A stream counts as one more call for each callBytes that its watches have taken.
	callBytes = 64 << 10
)

// watchStream is a Watch stream to etcd, whose watches count in their groups.
type watchStream struct {
	grpc.ClientStream
	server *Server
	call   *call
	ctx    context.Context // ends with the stream

	mu         sync.Mutex
	unanswered []clientWatch
	created    map[int64]clientWatch // by id
	bytes      int                   // that all those take
	calls      int                   // counted for the most bytes so far
	ended      bool
}

// clientWatch is a watch that a client has asked for.
type clientWatch struct {
	watcher *enforce.Watcher // nil unless it counts
	refusal error
	bytes   int
}

func (s *Server) newWatchStream(ctx context.Context, etcd grpc.ClientStream, c *call) *watchStream {
	w := &watchStream{ClientStream: etcd, server: s, call: c, ctx: ctx, created: map[int64]clientWatch{}}
	context.AfterFunc(ctx, w.end)
	return w
}

// SendMsg encodes each request afresh, so that every version of etcd reads it as the proxy did.
func (w *watchStream) SendMsg(encoded any) error {
	m, request := encoded.(*message), &pb.WatchRequest{}
	if err := m.decode(request); err != nil {
		return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
	}
	if create := request.GetCreateRequest(); create != nil {
		watch, err := w.admit(create)
		if err == nil {
			err = w.expect(watch)
		}
		if err != nil {
			watch.watcher.Close()
			return err
		}
		if watch.refusal != nil {
			request.RequestUnion = &pb.WatchRequest_CreateRequest{CreateRequest: emptyWatch}
		}
	}
	if err := m.encode(request); err != nil {
		return status.Errorf(codes.Internal, "quotaproxy: cannot encode the watch: %v", err)
	}
	return w.ClientStream.SendMsg(m)
}

// admit returns once it is a new watch's turn. Its error ends the stream.
func (w *watchStream) admit(create *pb.WatchCreateRequest) (clientWatch, error) {
	s, watch := w.server, clientWatch{bytes: watcherBytes + len(create.Key) + len(create.RangeEnd)}
	key := create.Key
	if len(key) == 0 {
		key = []byte{0} // as etcd reads it
	}
	watcher := s.enforcer.NewWatcher(key, create.RangeEnd, create.StartRevision)
	if watcher.Limited {
		// One who has no right to it must not take a group's watchers, nor learn their number.
		visits := s.enforcer.NewCall(&enforce.Op{Kind: enforce.Range, Key: key, End: create.RangeEnd}).Visits
		if err := s.rights.checkVisits(w.ctx, w.call, visits); etcderr.Is(err, denials...) {
			return watch, nil // etcd will say so itself
		} else if err != nil {
			return watch, err
		}
	}
	if watch.refusal = watcher.Open(); watch.refusal == nil {
		watch.watcher = watcher
		watcher.AwaitTurn(w.ctx)
	}
	return watch, endedBy(w.ctx)
}

// expect notes that etcd's next answer but those that are due is for watch.
func (w *watchStream) expect(watch clientWatch) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return endedBy(w.ctx)
	}
	for w.bytes += watch.bytes; w.calls < w.bytes/callBytes; w.calls++ {
		if err := w.server.origins.begin(w.call.caller.conn); err != nil {
			return err
		}
	}
	w.unanswered = append(w.unanswered, watch)
	return nil
}

func (w *watchStream) RecvMsg(reply any) error {
	if err := w.ClientStream.RecvMsg(reply); err != nil {
		return err
	}
	m := reply.(*message)
	refusal := w.follow(wire.WatchReply(m.prefix(wire.ReplyPrefix)), m.data.Len())
	if refusal == nil {
		return nil
	}
	answer := &pb.WatchResponse{}
	if err := m.decode(answer); err != nil {
		return status.Errorf(codes.Internal, "quotaproxy: cannot read etcd's answer to a watch: %v", err)
	}
	answer.CancelReason = refusal.Error()
	return m.encode(answer)
}

// follow counts a reply, and returns the refusal that it must carry, if any.
func (w *watchStream) follow(news wire.WatchNews, size int) (refusal error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	watch := w.created[news.ID]
	if news.Created && len(w.unanswered) > 0 {
		watch, w.unanswered[0], w.unanswered = w.unanswered[0], clientWatch{}, w.unanswered[1:]
		if !news.Canceled {
			w.created[news.ID] = watch
		}
	} else if news.Canceled {
		delete(w.created, news.ID)
	}
	if watch.watcher != nil {
		watch.watcher.Sent(size)
	}
	if news.Canceled {
		watch.watcher.Close()
		w.bytes -= watch.bytes
	}
	return watch.refusal
}

func (w *watchStream) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, watch := range w.unanswered {
		watch.watcher.Close()
	}
	for _, watch := range w.created {
		watch.watcher.Close()
	}
	for range w.calls {
		w.server.origins.end(w.call.caller.conn)
	}
	w.ended = true
}
