package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// forward sends the request to etcd, once. The call ends with ctx.
func (c *call) forward(ctx context.Context) error {
	if c.sent = true; c.lists {
		return c.exchange(ctx, ctx, func() bool { return true })
	}
	return c.etcd.Invoke(c.outgoing(ctx), c.path, &c.request, &c.reply, c.options()...)
}

// forwardDetached is forward for a write. That usually commits even if its client
// gives up, and only the reply says when. So, once sent, it outlives the client.
func (c *call) forwardDetached(client context.Context) error {
	if !c.lists {
		detached := upstream.Detach(client, etcdTimeout, errEtcdSilent)
		defer detached.Release()
		if err := c.forward(detached); err != nil {
			c.sent = !upstream.NeverSent(err)
			return cmp.Or(context.Cause(detached), err)
		}
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(client), etcdTimeout, errEtcdSilent)
	defer cancel()
	detach := context.AfterFunc(client, cancel)
	defer detach()
	if err := c.exchange(ctx, client, func() bool { c.sent = detach(); return c.sent }); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// exchange makes the call as a stream, which costs a little more, and shows the
// reply's size before it is read. It asks maySend at the last moment.
func (c *call) exchange(ctx, client context.Context, maySend func() bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	up, err := c.etcd.NewStream(c.outgoing(ctx), &grpc.StreamDesc{}, c.path, c.options()...)
	if err != nil {
		return err
	}
	if !maySend() {
		return endedBy(client)
	}
	if err := up.SendMsg(&c.request); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if header, _ := up.Header(); header != nil { // or else RecvMsg has the error
		gateReplies(up, func(size int) error {
			needed := cost(int64(size), c.form)
			if c.claim.try(needed) {
				return nil
			}
			c.seats.Rise(false) // etcd has done its work, and the wait may be long
			return c.seats.AwaitMemory(func() error { return c.claim.take(client, needed) })
		})
	}
	return up.RecvMsg(&c.reply)
}

func (c *call) options() []grpc.CallOption {
	options := []grpc.CallOption{raw, grpc.Header(&c.header), grpc.Trailer(&c.trailer)}
	if c.bulk {
		options = append(options, upstream.Bulk)
	}
	return options
}
