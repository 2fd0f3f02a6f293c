package main

import (
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const watchers = 100

func benchWatchers(l *lab) error {
	// grpc-proxy merges watches of the same keys into one, so both cases are shown.
	for _, c := range []struct {
		title string
		keys  int
	}{{"100 watchers, a key each", watchers}, {"100 watchers of one key", 1}} {
		if err := inLab(l.ctx, l.options, func(l *lab) error { return l.compareWatchers(c.title, c.keys) }); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) compareWatchers(title string, keys int) error {
	paths, err := l.openEach(proxies)
	if err != nil {
		return err
	}
	var rounds []request
	for _, p := range paths {
		round, err := l.watch(p, &objects{resource: "pods", namespaces: keys}, keys)
		if err != nil {
			return fmt.Errorf("%s: %w", p.route, err)
		}
		rounds = append(rounds, round)
	}
	measure := func(i int) (slice, error) {
		s, err := l.drive(paths[i], 1, rounds[i])
		s.count *= watchers
		return s, err
	}
	all, err := l.alternate(len(paths), measure)
	if err != nil {
		return err
	}
	peer := all[slices.Index(proxies, grpcProxy)]
	table(title, "Path", "Events/s", "Proxy CPU, µs", "× grpc-proxy", "× in total", "etcd CPU, µs")
	for i, s := range all {
		cpu := s.each(slice.proxyMicros)
		row(string(proxies[i]), s.each(slice.perSecond).median(0), cpu.median(1), cpu.over(peer.each(slice.proxyMicros)).spread(2), s.totalCPUOver(peer), s.each(slice.etcdMicros).median(1))
	}
	ours := slices.Index(proxies, quotaproxy)
	return l.profile(paths[ours], title, func() error {
		_, err := measure(ours)
		return err
	})
}

// watch opens a stream for each watcher. The request that it returns writes
// every key straight to etcd, then waits until each watcher has had its event.
func (l *lab) watch(p *path, o *objects, keys int) (request, error) {
	var streams []pb.Watch_WatchClient
	for i := range watchers {
		stream, err := pb.NewWatchClient(p.conn(i)).Watch(l.ctx)
		if err != nil {
			return nil, err
		}
		create := &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: o.key(i % keys)}}
		if err := stream.Send(&pb.WatchRequest{RequestUnion: create}); err != nil {
			return nil, err
		}
		if _, err := stream.Recv(); err != nil {
			return nil, err
		}
		streams = append(streams, stream)
	}
	txn := &pb.TxnRequest{}
	for i := range keys {
		txn.Success = append(txn.Success, putOp(o.key(i), objectValue(largeValue)))
	}
	return func(ctx context.Context, _ *client) error {
		if _, err := p.etcd.kv.Txn(ctx, txn); err != nil {
			return err
		}
		for _, stream := range streams {
			if reply, err := stream.Recv(); err != nil {
				return err
			} else if len(reply.Events) != 1 {
				return fmt.Errorf("a watcher got %d events, want 1", len(reply.Events))
			}
		}
		return nil
	}, nil
}
