package main

import (
	"context"
	"fmt"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func benchNeighbour(l *lab) error {
	paths, err := l.openEach([]route{quotaproxy})
	if err != nil {
		return err
	}
	p := paths[0]
	o, err := l.createObjects(p.etcd, "pods", 100, 1, largeValue)
	if err != nil {
		return err
	}
	// The neighbour is one client among 65, and needs longer for a p99.
	l.slice, l.rounds = 10*l.slice, l.fewRounds()
	floods := []request{creates("roomy", codes.OK), creates(fullNamespace, codes.ResourceExhausted)}
	rates := make([]sample, len(floods))
	all, err := l.alternate(len(floods), func(i int) (neighbour slice, err error) {
		var group errgroup.Group
		group.Go(func() error {
			flood, err := l.drive(p, manyClients, floods[i])
			rates[i] = append(rates[i], flood.perSecond())
			return err
		})
		group.Go(func() (err error) {
			neighbour, err = l.drive(p, 1, updates(o, largeValue))
			return err
		})
		if err := group.Wait(); err != nil {
			return neighbour, err
		}
		if _, err := p.etcd.kv.DeleteRange(l.ctx, &pb.DeleteRangeRequest{Key: []byte("/registry/configmaps/"), RangeEnd: []byte("/registry/configmaps0")}); err != nil {
			return neighbour, err
		}
		return neighbour, l.compact(p.etcd)
	})
	if err != nil {
		return err
	}
	table("A tenant creating 4 KiB objects from 64 clients", "Its writes are", "Writes/s", "Neighbour's p50, µs", "p99, µs", "× admitted")
	for i, name := range []string{"admitted", "refused"} {
		p99 := all[i].each(slice.p99)
		row(name, rates[i][1:].median(0), all[i].each(slice.p50).median(0), p99.median(0), p99.over(all[0].each(slice.p99)).spread(2))
	}
	return l.countProposals(p, floods[1])
}

func (l *lab) countProposals(p *path, refused request) error {
	before, err := l.proposals(p.etcd)
	if err != nil {
		return err
	}
	s, err := l.drive(p, manyClients, refused)
	if err != nil {
		return err
	}
	after, err := l.proposals(p.etcd)
	if err == nil {
		table("What refusals cost etcd, with auth off", "Refused writes", "Raft proposals")
		row(fmt.Sprint(s.count), fmt.Sprintf("%.0f", after-before))
	}
	return err
}

func creates(namespace string, want codes.Code) request {
	value := objectValue(largeValue)
	var names atomic.Int64
	return func(ctx context.Context, c *client) error {
		key := fmt.Appendf(nil, "/registry/configmaps/%s/object-%07d", namespace, names.Add(1))
		if _, err := save(ctx, c.kv, key, value, 0); status.Code(err) != want {
			return fmt.Errorf("a create in namespace %s got %v, want %s", namespace, status.Convert(err), want)
		}
		return nil
	}
}
