//go:build e2e

package soak

import (
	"context"
	"errors"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const wideKeys = 25_000

// removeWide writes many keys with long names, and removes them in one revision,
// through a proxy. Both proxies must follow that with their watches.
func (r *round) removeWide(revoke bool) {
	ctx, cancel := context.WithTimeout(r.Context(), etcdtest.Patience)
	defer cancel()
	lease, err := r.etcd.Client.Grant(ctx, 600)
	r.check(err)
	prefix := r.prefix(directGroup) + "wide/"
	for first := 0; first < wideKeys; first += 125 {
		var puts []clientv3.Op
		for i := range 125 {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%080d", prefix, first+i), "", clientv3.WithLease(lease.ID)))
		}
		_, err := r.etcd.Client.Txn(ctx).Then(puts...).Commit()
		r.check(err)
	}

	scans := func() (n int64) {
		for _, p := range r.proxies {
			r.wantExact(p)
			n += r.metric(p, "quotaproxy_ledger_rebuilds_total")
		}
		return n
	}
	before := scans()
	etcdtest.Eventually(r, "the keys to go", func() error {
		if revoke {
			_, err = r.steady.client.Revoke(ctx, lease.ID)
		} else {
			_, err = r.steady.client.Delete(ctx, prefix, clientv3.WithPrefix())
		}
		if errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return nil // an earlier attempt of unknown outcome has revoked it
		}
		return err
	})
	if n := scans() - before; n != 0 {
		r.Fatalf("the proxies needed %d scans to follow", n)
	}
}

// stopWithStuckClients sends SIGTERM while one client does not read its watch
// and another has gone silent. A proxy that waited for them would not exit in
// time, since shutdown_timeout is an hour.
func (r *round) stopWithStuckClients() {
	ctx, cancel := context.WithTimeout(r.Context(), etcdtest.Patience)
	defer cancel()
	link := etcdtest.NewLink(r, r.crashed.URL)
	defer link.Cut()
	silent := harness.Client(r, clientv3.Config{Endpoints: []string{link.URL}})
	defer silent.Close()
	r.memberID(silent)
	link.Freeze()

	const window = 64 << 10
	deaf := harness.Client(r, clientv3.Config{Endpoints: []string{r.crashed.URL}, DialOptions: []grpc.DialOption{grpc.WithStaticStreamWindowSize(window)}})
	defer deaf.Close()
	key := r.prefix(directGroup) + "unread"
	watch, err := pb.NewWatchClient(deaf.ActiveConnection()).Watch(r.Context())
	r.check(err)
	r.check(watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(key)}}}))
	_, err = watch.Recv()
	r.check(err)
	for range 16 {
		_, err := r.etcd.Client.Put(ctx, key, strings.Repeat("v", window))
		r.check(err)
	}
	r.wantExact(r.crashed) // by now the unread events have reached it too
	r.terminate()
}
