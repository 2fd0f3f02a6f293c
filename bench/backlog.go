package main

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
)

// backlog is what is written while the proxy is down, and what came of it by round.
type backlog struct {
	revisions, keysEach int

	ready, first, etcdCPU sample // seconds
	slowestMillis         sample
	scans                 int
}

func benchBacklogs(l *lab) error {
	table("A restart after writes", "Revisions", "Keys in each", "Scanned", "Ready, s", "With no checkpoint, s", "etcd CPU, s", "Slowest direct write, ms")
	for _, b := range []*backlog{
		{revisions: 800, keysEach: 100},
		{revisions: 10_000, keysEach: 1},
		{revisions: 80_000, keysEach: 1},
		{revisions: 4000, keysEach: 100},
	} {
		for range l.heavyRounds() {
			if err := l.timeBacklog(b); err != nil {
				return err
			}
		}
		row(withCommas(b.revisions), fmt.Sprint(b.keysEach), fmt.Sprintf("%d of %d", b.scans, l.heavyRounds()),
			b.ready.median(2), b.first.median(2), b.etcdCPU.median(2), b.slowestMillis.median(0))
	}
	return nil
}

func (l *lab) timeBacklog(b *backlog) error {
	e, err := l.startEtcd()
	if err != nil {
		return err
	}
	defer e.stop(syscall.SIGKILL)
	s := settings{dataDir: l.newPath("checkpoint")}
	p, err := l.openQuotaproxy(e, s)
	if err != nil {
		return err
	}
	p.proxy.stop(syscall.SIGTERM)
	if err := l.fillWide(e, b.revisions, b.keysEach, 0); err != nil {
		return err
	}
	bystander, err := l.open(direct, e)
	if err != nil {
		return err
	}

	var group errgroup.Group
	ready, stop := context.WithCancel(l.ctx)
	group.Go(func() error {
		writes, err := l.driveUntil(ready, bystander, 1, func(ctx context.Context, c *client) error {
			_, err := c.kv.Put(ctx, &pb.PutRequest{Key: []byte("/bystander")})
			time.Sleep(2 * time.Millisecond)
			return err
		})
		if err == nil {
			b.slowestMillis, b.etcdCPU = append(b.slowestMillis, writes.slowest()/1000), append(b.etcdCPU, writes.etcdCPU.Seconds())
		}
		return err
	})
	group.Go(func() (err error) {
		defer stop()
		p, err = l.timeStart(e, s, &b.ready)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if p.proxy.stop(syscall.SIGKILL); strings.Contains(p.proxy.log(), "built the ledger from a scan") {
		b.scans++
	}
	if p, err = l.timeStart(e, settings{}, &b.first); err == nil {
		p.proxy.stop(syscall.SIGKILL)
	}
	return err
}

// timeStart adds to times the seconds that quotaproxy takes to be ready.
func (l *lab) timeStart(e *etcd, s settings, times *sample) (*path, error) {
	began := time.Now()
	p, err := l.openQuotaproxy(e, s)
	*times = append(*times, time.Since(began).Seconds())
	return p, err
}
