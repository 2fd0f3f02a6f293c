package main

import (
	"context"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	roundTrip   = 5 * time.Millisecond
	sharedValue = 200
)

// benchReplicas loads one proxy that has been told of two others. They are not
// started: a replica's share does not depend on what the others do.
func benchReplicas(l *lab) error {
	table("One hard group, 64 clients, values of 200 B, 5 ms from etcd", "Limit", "Work", "Writes/s with `replicas: 1`", "With `replicas: 3`", "Ratio")
	l.slice, l.rounds = 2*l.slice, l.fewRounds()
	for _, limit := range []string{"100KiB", "10MiB"} {
		var paths []*path
		for _, replicas := range []int{1, 3} {
			p, err := l.openDistant(settings{extra: fmt.Sprint("replicas: ", replicas), tenants: "max_bytes: " + limit})
			if err != nil {
				return err
			}
			paths = append(paths, p)
		}
		for _, w := range []struct {
			name string
			make func() request
		}{
			{"Put, a key for each client", func() request { return sharedPuts(manyClients) }},
			{"Put, all of one key", func() request { return sharedPuts(1) }},
			{"Txn that compares `mod_revision`", sharedUpdates},
		} {
			requests := []request{w.make(), w.make()}
			all, err := l.alternate(len(paths), func(i int) (slice, error) { return l.drive(paths[i], manyClients, requests[i]) })
			if err != nil {
				return err
			}
			one, three := all[0].each(slice.perSecond), all[1].each(slice.perSecond)
			row(limit, w.name, one.median(0), three.median(0), three.over(one).spread(2))
		}
	}
	return nil
}

// openDistant puts a round trip between quotaproxy and an etcd of its own.
func (l *lab) openDistant(s settings) (*path, error) {
	e, err := l.startEtcd()
	if err != nil {
		return nil, err
	}
	if e, err = l.moveAway(e, roundTrip); err != nil {
		return nil, err
	}
	return l.openQuotaproxy(e, s)
}

// moveAway returns e with an address that is a round trip away.
func (l *lab) moveAway(e *etcd, roundTrip time.Duration) (*etcd, error) {
	r, err := l.startRelay(e.address)
	if err != nil {
		return nil, err
	}
	r.delayBy(roundTrip)
	far := *e
	far.address = r.address
	return &far, nil
}

func sharedPuts(keys int) request {
	value := make([]byte, sharedValue)
	return func(ctx context.Context, c *client) error {
		_, err := c.kv.Put(ctx, &pb.PutRequest{Key: fmt.Appendf(nil, "/t/a/put/%02d", c.id%keys), Value: value})
		return err
	}
}

func sharedUpdates() request {
	value, revisions := make([]byte, sharedValue), make([]int64, manyClients)
	return func(ctx context.Context, c *client) (err error) {
		revisions[c.id], err = save(ctx, c.kv, fmt.Appendf(nil, "/t/a/txn/%02d", c.id), value, revisions[c.id])
		return err
	}
}
