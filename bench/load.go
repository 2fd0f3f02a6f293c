package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
)

const (
	manyClients = 64
	// writeEvery leaves the cores mostly free, so that a slow write is another's doing.
	writeEvery = 2 * time.Millisecond
)

// A client sends its next request as soon as the last is answered.
type client struct {
	kv     pb.KVClient
	id, of int
	random *rand.Rand
}

func (l *lab) newClient(p *path, id, of int) *client {
	return &client{kv: p.kv(id), id: id, of: of, random: rand.New(rand.NewPCG(l.seeds.Add(1), 0))}
}

// pick returns one of the objects that are this client's alone.
func (c *client) pick(o *objects) int { return c.random.IntN(len(o.revisions)/c.of)*c.of + c.id }

type request func(context.Context, *client) error

// values returns some near size, so that about half of all writes grow their key.
func values(size int) func(*client) []byte {
	var all [][]byte
	for delta := -8; delta <= 8; delta++ {
		all = append(all, objectValue(size+delta))
	}
	return func(c *client) []byte { return all[c.random.IntN(len(all))] }
}

func updates(o *objects, size int) request {
	value := values(size)
	return func(ctx context.Context, c *client) (err error) {
		i := c.pick(o)
		o.revisions[i], err = save(ctx, c.kv, o.key(i), value(c), o.revisions[i])
		return err
	}
}

func puts(o *objects, size int) request {
	value := values(size)
	return func(ctx context.Context, c *client) error {
		_, err := c.kv.Put(ctx, &pb.PutRequest{Key: o.key(c.pick(o)), Value: value(c)})
		return err
	}
}

func reads(o *objects, _ int) request {
	return func(ctx context.Context, c *client) error {
		reply, err := c.kv.Range(ctx, &pb.RangeRequest{Key: o.key(c.pick(o))})
		if err == nil && len(reply.Kvs) != 1 {
			err = fmt.Errorf("read %d keys, want 1", len(reply.Kvs))
		}
		return err
	}
}

// slice is what one stretch of load on one path measured.
type slice struct {
	latencies               []time.Duration // sorted
	took, proxyCPU, etcdCPU time.Duration
	count                   int // of requests or events
}

func (s slice) perSecond() float64   { return float64(s.count) / s.took.Seconds() }
func (s slice) proxyMicros() float64 { return micros(s.proxyCPU) / float64(s.count) }
func (s slice) etcdMicros() float64  { return micros(s.etcdCPU) / float64(s.count) }
func (s slice) p50() float64         { return micros(s.latencies[len(s.latencies)/2]) }
func (s slice) p99() float64         { return micros(s.latencies[len(s.latencies)*99/100]) }
func (s slice) slowest() float64     { return micros(s.latencies[len(s.latencies)-1]) }

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// drive runs clients for one slice.
func (l *lab) drive(p *path, clients int, send request) (slice, error) {
	until, cancel := context.WithTimeout(l.ctx, l.slice)
	defer cancel()
	return l.driveUntil(until, p, clients, send)
}

// driveUntil lets each client's last request finish, so none has an unknown outcome.
func (l *lab) driveUntil(until context.Context, p *path, clients int, send request) (slice, error) {
	latencies := make([][]time.Duration, clients)
	group, ctx := errgroup.WithContext(l.ctx)
	began, etcdCPU := time.Now(), p.etcd.cpu()
	for id := range clients {
		c := l.newClient(p, id, clients)
		group.Go(func() error {
			for more := true; more; more = until.Err() == nil {
				sent := time.Now()
				if err := send(ctx, c); err != nil {
					return fmt.Errorf("%s: %w", p.route, err)
				}
				latencies[id] = append(latencies[id], time.Since(sent))
			}
			return nil
		})
	}
	err := group.Wait()
	// What a proxy does between its slices, such as saving a checkpoint, counts too.
	cpu := p.proxy.cpu()
	s := slice{took: time.Since(began), proxyCPU: cpu - time.Duration(p.cpuCounted.Swap(int64(cpu))), etcdCPU: p.etcd.cpu() - etcdCPU}
	s.latencies = slices.Concat(latencies...)
	slices.Sort(s.latencies)
	s.count = len(s.latencies)
	return s, err
}

// drivePaced runs one client that pauses between writes.
func (l *lab) drivePaced(until context.Context, c *client, send request) (s slice, err error) {
	began := time.Now()
	for more := true; more && err == nil; more = until.Err() == nil {
		sent := time.Now()
		err = send(l.ctx, c)
		s.latencies = append(s.latencies, time.Since(sent))
		time.Sleep(writeEvery)
	}
	slices.Sort(s.latencies)
	s.took, s.count = time.Since(began), len(s.latencies)
	return s, err
}

// alternate measures each of n contenders once a round, after a round of warming
// up. The order is shuffled, so that none always follows the same other.
func (l *lab) alternate(n int, measure func(i int) (slice, error)) ([]series, error) {
	all, order := make([]series, n), rand.New(rand.NewPCG(1, 1))
	for round := range l.rounds + 1 {
		for _, i := range order.Perm(n) {
			s, err := measure(i)
			if err != nil {
				return nil, err
			}
			if round > 0 {
				all[i] = append(all[i], s)
			}
		}
	}
	return all, nil
}
