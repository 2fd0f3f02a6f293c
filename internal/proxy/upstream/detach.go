package upstream

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

// lookEvery is how often a detached call that has no answer yet is looked at.
const lookEvery = 50 * time.Millisecond

// Detached is the context of a call that outlives its client once it is sent.
// Before that it may wait for a login, a connection, a free stream or another
// member. If the client leaves meanwhile, the call fails as NeverSent: the client
// may have written something newer since, which a late write would undo.
//
// Every write has one, and nearly all are answered before the first look. So one
// timer does the work of a deadline and of a tie to the client, which would take
// three contexts, and a Detached that has not ended is used again.
type Detached struct {
	context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer

	mu       sync.Mutex
	client   context.Context
	deadline time.Time
	timedOut error
	codec    encoding.CodecV2 // of the present attempt
	sent     bool             // by the present attempt
}

var spareDetached sync.Pool

// Detach returns a context that ends after limit, with the cause timedOut. The
// call's error is then Canceled, since etcd is told of no deadline.
func Detach(client context.Context, limit time.Duration, timedOut error) *Detached {
	d, _ := spareDetached.Get().(*Detached)
	if d == nil {
		d = new(Detached)
		d.Context, d.cancel = context.WithCancelCause(context.WithValue(context.Background(), detachedKey{}, d))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.client, d.deadline, d.timedOut = client, time.Now().Add(limit), timedOut
	if d.timer == nil {
		d.timer = time.AfterFunc(lookEvery, d.look)
	} else {
		d.timer.Reset(lookEvery)
	}
	return d
}

// Release must follow the call. Nothing may use d afterwards.
func (d *Detached) Release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.timer.Stop() {
		d.cancel(nil) // a look may be on its way, and must not meet the next call
		return
	}
	d.client, d.codec = nil, nil
	spareDetached.Put(d)
}

func (d *Detached) look() {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.Err() != nil:
	case !d.sent && d.client.Err() != nil:
		d.cancel(nil)
	case time.Now().After(d.deadline):
		d.cancel(d.timedOut)
	default:
		d.timer.Reset(lookEvery)
	}
}

type detachedKey struct{}

// clientOf returns the context that was given to Detach, or else ctx.
func clientOf(ctx context.Context) context.Context {
	if d, ok := ctx.Value(detachedKey{}).(*Detached); ok {
		return d.client
	}
	return ctx
}

// whileWanted makes one attempt at a call, keeping Detached's promise.
func whileWanted(ctx context.Context, opts []grpc.CallOption, invoke func([]grpc.CallOption) error) error {
	d, ok := ctx.Value(detachedKey{}).(*Detached)
	if !ok {
		return invoke(opts)
	}
	if d.codec = forcedCodec(opts); d.codec == nil {
		d.codec = encoding.GetCodecV2(proto.Name)
	}
	err := invoke(append(slices.Clip(opts), grpc.ForceCodecV2((*departure)(d))))
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.sent && d.client.Err() != nil {
		return unsent(status.FromContextError(d.client.Err()).Err())
	}
	d.sent = false
	return err
}

// departure is the last moment at which a call can be held back: gRPC encodes the
// request only when it has a stream to send it on.
type departure Detached

func (d *departure) Marshal(v any) (mem.BufferSlice, error) {
	d.mu.Lock()
	err := d.client.Err()
	d.sent = err == nil
	if d.mu.Unlock(); err != nil {
		return nil, err
	}
	return d.codec.Marshal(v)
}

func (d *departure) Unmarshal(data mem.BufferSlice, v any) error { return d.codec.Unmarshal(data, v) }
func (d *departure) Name() string                                { return d.codec.Name() }

// forcedCodec returns the codec that opts choose, or nil.
func forcedCodec(opts []grpc.CallOption) encoding.CodecV2 {
	for _, opt := range slices.Backward(opts) {
		if forced, ok := opt.(grpc.ForceCodecV2CallOption); ok {
			return forced.CodecV2
		}
	}
	return nil
}
