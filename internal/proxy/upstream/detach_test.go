package upstream

import (
	"context"
	"errors"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestAWriteIsNotSentAfterItsClientLeft(t *testing.T) {
	// Each returns a connection on which a write must wait, and what ends the wait.
	for name, obstacle := range map[string]func(*testing.T, *etcdtest.Etcd) (grpc.ClientConnInterface, func()){
		"for a connection": func(t *testing.T, etcd *etcdtest.Etcd) (grpc.ClientConnInterface, func()) {
			link := etcdtest.NewLink(t, etcd.URL)
			link.Freeze()
			return connFor(t, openPlain(t, link.URL), nil), link.Resume
		},
		"for another member": func(t *testing.T, etcd *etcdtest.Etcd) (grpc.ClientConnInterface, func()) {
			dead, slow := etcdtest.NewLink(t, etcd.URL), etcdtest.NewLink(t, etcd.URL)
			dead.Cut()
			slow.Delay(200 * time.Millisecond)
			c := openPlain(t, dead.URL, slow.URL)
			return connFor(t, c, nil), func() { awaitChecks(t, c, 0) }
		},
		"for a stream": func(t *testing.T, etcd *etcdtest.Etcd) (grpc.ClientConnInterface, func()) {
			conn := connFor(t, openPlain(t, etcd.URL), nil)
			ctx, release := context.WithCancel(patient(t))
			for range streamLimit {
				_, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, pb.KV_Range_FullMethodName)
				must(t, err)
			}
			return conn, release
		},
	} {
		t.Run("while it waits "+name, func(t *testing.T) {
			t.Parallel()
			etcd := etcdtest.Start(t, func(cfg *embed.Config) { cfg.MaxConcurrentStreams = streamLimit })
			conn, unblock := obstacle(t, etcd)
			client, leave := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer leave()
			answer := make(chan error, 1)
			go func() { answer <- put(detach(client, t), conn, "late") }()
			<-client.Done()
			unblock()
			if err := <-answer; !NeverSent(err) {
				t.Errorf("got %v, want proof that it was not sent", err)
			}
			must(t, put(detach(patient(t), t), conn, "wanted"))
			if reply, err := etcd.Client.Get(patient(t), "late"); err != nil || reply.Count != 0 {
				t.Errorf("etcd has the write: %v, %v", reply, err)
			}
		})
	}
}

func TestASentWriteOutlivesItsClientUntilTheLimit(t *testing.T) {
	link := etcdtest.NewLink(t, etcdtest.Start(t).URL)
	conn := connFor(t, openPlain(t, link.URL), nil)
	must(t, put(patient(t), conn, "connected"))
	link.Freeze()
	client, leave := context.WithCancel(t.Context())
	defer leave()
	silent := errors.New("silent")
	ctx := Detach(client, 4*lookEvery, silent)
	defer ctx.Release()
	_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte("sent")}, grpc.ForceCodecV2(leaving{encoding.GetCodecV2(proto.Name), leave}))
	if err == nil || NeverSent(err) || !errors.Is(context.Cause(ctx), silent) {
		t.Errorf("got %v, ended by %v; want an unknown outcome, ended by the limit", err, context.Cause(ctx))
	}
	link.Resume()
	must(t, put(detach(patient(t), t), conn, "next"))
}

// leaving makes the client leave just as its request goes.
type leaving struct {
	encoding.CodecV2
	leave func()
}

func (l leaving) Marshal(v any) (mem.BufferSlice, error) {
	l.leave()
	return l.CodecV2.Marshal(v)
}

func detach(client context.Context, t *testing.T) context.Context {
	d := Detach(client, etcdtest.Patience, context.DeadlineExceeded)
	t.Cleanup(d.Release)
	return d
}

const streamLimit = 4
