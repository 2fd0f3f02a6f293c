package proxy

import (
	"context"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
)

// This file ties a reply's claim to gRPC at both ends: before the reply is read
// from etcd, and after it has been written to the client.

// The forms in which a client takes replies, as multiples of a reply's size.
const (
	asGRPC = 1
	asJSON = 4 // the decoded message, and the text while it grows
)

// cost returns what a reply of size bytes claims.
func cost(size, form int64) int64 { return size*form + replyOverhead }

// messageReader is how gRPC reads from a stream: a header, and then as many bytes
// as that announces.
type messageReader interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
}

type gate struct {
	messageReader
	open func(size int) error
}

func (g *gate) Read(n int) (mem.BufferSlice, error) {
	if err := g.open(n); err != nil {
		return nil, err
	}
	return g.messageReader.Read(n)
}

// gateReplies makes RecvMsg call open with the size of each reply, before reading it.
// Until open returns, flow control keeps all but one window of the reply in etcd.
// The stream's Header must have returned, since gRPC may start it afresh until then.
//
// grpc-go has no hook for this, so the gate is put into a private field. If an
// upgrade moves that, every test of a watch fails.
func gateReplies(up grpc.ClientStream, open func(size int) error) {
	stream := reflect.ValueOf(up).Elem()
	for wrapped := stream.FieldByName("ClientStream"); wrapped.IsValid(); wrapped = stream.FieldByName("ClientStream") {
		stream = wrapped.Elem().Elem()
	}
	field := stream.FieldByName("attempt").Elem().FieldByName("parser").FieldByName("r")
	field = reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
	field.Set(reflect.ValueOf(&gate{field.Interface().(messageReader), open}))
}

// receipt is an empty buffer at the end of a reply. gRPC frees it once it has
// written all that comes before, or has dropped it.
type receipt struct {
	mem.SliceBuffer
	refs  atomic.Int32
	claim *claim
}

func (r *receipt) Ref() { r.refs.Add(1) }

func (r *receipt) Free() {
	if r.refs.Add(-1) == 0 {
		r.claim.release()
	}
}

// deliver queues a reply for a gRPC client, and frees it. The claim goes with it.
func deliver(ctx context.Context, down grpc.ServerStream, reply *message, c *claim) error {
	c.send(cost(int64(reply.data.Len()), asGRPC))
	r := &receipt{claim: c}
	r.Ref()
	reply.data = append(reply.data, r)
	c.reader.blocked.Add(1)
	err := down.SendMsg(reply)
	c.reader.blocked.Add(-1)
	reply.free()
	if ctx.Err() != nil {
		// gRPC may leave a reply that came after its stream's end to the collector.
		runtime.AddCleanup(r, (*claim).release, c)
	}
	return err
}

// outbox holds the claim of the reply that the gateway is writing to a client.
type outbox struct {
	// A websocket copies each reply to a buffer, which never shrinks. So its largest
	// reply counts as unread for as long as it is open, unless that is small.
	websocket bool
	reader    *reader

	mu              sync.Mutex // a websocket's gateway can outlive its handler
	last, large     *claim
	largeSize       int
	writing, closed bool
}

// put takes over the claim of a reply of size bytes.
func (o *outbox) put(c *claim, size int) {
	c.send(cost(int64(size), asJSON))
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.last = c; o.websocket && size > max(o.largeSize, etcdWindow) {
		o.last, o.large, o.largeSize = o.large, c, size
	}
	if o.setWriting(true); o.closed {
		o.releaseAll()
	}
}

// written says that the gateway has written the last reply.
func (o *outbox) written() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last.release()
	o.last = nil
	o.setWriting(false)
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.releaseAll()
}

func (o *outbox) releaseAll() {
	o.last.release()
	o.large.release()
	o.setWriting(false)
}

func (o *outbox) setWriting(writing bool) {
	if writing && !o.writing {
		o.reader.blocked.Add(1)
	} else if !writing && o.writing {
		o.reader.blocked.Add(-1)
	}
	o.writing = writing
}
