package main

import (
	"context"
	"fmt"
	"slices"
	"syscall"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	largeRanges     = 8
	largeRangeKeys  = 200
	largeRangeValue = 100_000
	largeRangeWaves = 3
)

// benchLargeRanges starts each proxy afresh for each round, since a peak never falls.
func benchLargeRanges(l *lab) error {
	e, err := l.startEtcd()
	if err != nil {
		return err
	}
	if _, err := l.createObjects(e, "configmaps", largeRangeKeys, 1, largeRangeValue); err != nil {
		return err
	}
	list := func(ctx context.Context, c *client) error {
		reply, err := c.kv.Range(ctx, &pb.RangeRequest{Key: []byte("/registry/"), RangeEnd: []byte("/registry0")})
		if err == nil && len(reply.Kvs) != largeRangeKeys {
			err = fmt.Errorf("read %d keys, want %d", len(reply.Kvs), largeRangeKeys)
		}
		return err
	}
	once, cancel := context.WithCancel(l.ctx)
	cancel()

	peaks, latencies := make([]sample, len(proxies)), make([]sample, len(proxies))
	for range l.fewRounds() {
		for i, r := range proxies {
			p, err := l.open(r, e)
			if err != nil {
				return err
			}
			for range largeRangeWaves {
				s, err := l.driveUntil(once, p, largeRanges, list)
				if err != nil {
					return err
				}
				latencies[i] = append(latencies[i], s.p50()/1000)
			}
			peaks[i] = append(peaks[i], p.proxy.peakMiB())
			p.proxy.stop(syscall.SIGKILL)
		}
	}
	table("Eight Ranges of 20 MB at once", "Path", "Peak RSS, MiB", "× grpc-proxy", "p50, ms")
	for i, r := range proxies {
		row(string(r), peaks[i].median(0), peaks[i].over(peaks[slices.Index(proxies, grpcProxy)]).spread(2), latencies[i].median(0))
	}
	return nil
}
