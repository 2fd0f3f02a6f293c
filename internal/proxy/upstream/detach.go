package upstream

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

type clientKey struct{}

// Detach returns a context for a call that outlives its client once it is sent.
// Before that it may wait for a login, a connection, a free stream or another
// member. If the client leaves meanwhile, the call fails as NeverSent: the client
// may have written something newer since, which a late write would undo.
func Detach(client context.Context) context.Context {
	return context.WithValue(context.Background(), clientKey{}, client)
}

// clientOf returns the context that was given to Detach, or else ctx.
func clientOf(ctx context.Context) context.Context {
	if client, ok := ctx.Value(clientKey{}).(context.Context); ok {
		return client
	}
	return ctx
}

// whileWanted makes one attempt at a call, keeping Detach's promise.
func whileWanted(ctx context.Context, opts []grpc.CallOption, invoke func(context.Context, []grpc.CallOption) error) error {
	client := clientOf(ctx)
	if client == ctx {
		return invoke(ctx, opts)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := &departure{CodecV2: forcedCodec(opts), client: client, detach: context.AfterFunc(client, cancel)}
	defer d.detach()
	if d.CodecV2 == nil {
		d.CodecV2 = encoding.GetCodecV2(proto.Name)
	}
	err := invoke(ctx, append(slices.Clip(opts), grpc.ForceCodecV2(d)))
	if !d.sent && client.Err() != nil {
		return unsent(status.FromContextError(client.Err()).Err())
	}
	return err
}

// departure is the last moment at which a call can be held back: gRPC encodes the
// request only when it has a stream to send it on.
type departure struct {
	encoding.CodecV2
	client context.Context
	detach func() (inTime bool)
	sent   bool
}

func (d *departure) Marshal(v any) (mem.BufferSlice, error) {
	if d.sent = d.detach(); !d.sent {
		return nil, d.client.Err()
	}
	return d.CodecV2.Marshal(v)
}

// forcedCodec returns the codec that opts choose, or nil.
func forcedCodec(opts []grpc.CallOption) encoding.CodecV2 {
	for _, opt := range slices.Backward(opts) {
		if forced, ok := opt.(grpc.ForceCodecV2CallOption); ok {
			return forced.CodecV2
		}
	}
	return nil
}
