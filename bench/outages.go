package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
)

// An outage prepares a path, and returns the fault for it to suffer.
type outage func(*lab) (p *path, fault func() error, err error)

func benchOutages(l *lab) error {
	freeze := func(e *etcd, _ *relay) error { return e.cmd.Process.Signal(syscall.SIGSTOP) }
	table("The longest time without a write, for one client", "Fault", "Median, s", "Worst")
	for _, o := range []struct {
		name    string
		prepare outage
	}{
		{"SIGTERM, and a new process as soon as the old one exits", restart(func(*lab, *path) error { return nil })},
		{"The same, with a watch that is not read", restart(unreadWatch)},
		{"The same, with a frozen idle client", restart(frozenClient)},
		{"The member in use, one of three, replies 1.2 s late", sickMember(false, func(_ *etcd, r *relay) error {
			r.delayBy(1200 * time.Millisecond)
			return nil
		})},
		{"It is frozen", sickMember(false, freeze)},
		{"It is frozen, and was the leader", sickMember(true, freeze)},
	} {
		var gaps sample
		for range l.heavyRounds() {
			if err := inLab(l.ctx, l.options, func(l *lab) error {
				gap, err := l.longestGap(o.prepare)
				gaps = append(gaps, gap.Seconds())
				return err
			}); err != nil {
				return fmt.Errorf("%s: %w", o.name, err)
			}
		}
		row(o.name, gaps.median(1), fmt.Sprintf("%.1f", gaps.quantile(1)))
	}
	return nil
}

// longestGap grows a hard group, which needs both traffic and the follower, until
// writes have been quick for a while after the fault. Slow ones count as none.
func (l *lab) longestGap(prepare outage) (longest time.Duration, _ error) {
	const quick, recovered = 500 * time.Millisecond, 50
	p, fault, err := prepare(l)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(l.ctx, patience)
	defer cancel()
	var faulting errgroup.Group
	over, last := make(chan struct{}), time.Now()
	faulting.Go(func() error {
		defer close(over)
		return fault()
	})
	for n, inARow := 0, 0; inARow < recovered && ctx.Err() == nil; n++ {
		sent := time.Now()
		// As etcd's client does, it waits for a connection, with gRPC's back-off.
		_, err := p.kv(0).Put(ctx, &pb.PutRequest{Key: fmt.Append(nil, "/t/a/", n)}, grpc.WaitForReady(true))
		if err != nil || time.Since(sent) > quick {
			inARow = 0
		} else {
			longest, last = max(longest, time.Since(last)), time.Now()
			select {
			case <-over:
				inARow++
			default:
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
	if err := faulting.Wait(); err != nil {
		return 0, err
	}
	return longest, ctx.Err()
}

func restart(stuck func(*lab, *path) error) outage {
	return func(l *lab) (*path, func() error, error) {
		paths, err := l.openEach([]route{quotaproxy})
		if err != nil {
			return nil, nil, err
		}
		p := paths[0]
		return p, func() error {
			p.proxy.stop(syscall.SIGTERM)
			_, err := l.start("quotaproxy", nil, l.quotaproxy, p.proxy.cmd.Args[1:]...)
			return err
		}, stuck(l, p)
	}
}

func unreadWatch(l *lab, p *path) error {
	key := []byte("watched")
	watch, err := pb.NewWatchClient(p.conn(1)).Watch(l.ctx)
	if err == nil {
		err = watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: key, StartRevision: 1}}})
	}
	for i := 0; i < 32 && err == nil; i++ { // more than the largest window
		_, err = p.kv(0).Put(l.ctx, &pb.PutRequest{Key: key, Value: make([]byte, 1<<20)})
	}
	return err
}

func frozenClient(l *lab, p *path) error {
	r, err := l.startRelay(p.address)
	if err != nil {
		return err
	}
	if err := l.connect(&path{route: quotaproxy, address: r.address}); err != nil {
		return err
	}
	r.delayBy(patience)
	return nil
}

// sickMember puts the proxy on one member of three, through a relay.
func sickMember(leader bool, fault func(*etcd, *relay) error) outage {
	return func(l *lab) (*path, func() error, error) {
		members, err := l.startCluster(3)
		if err != nil {
			return nil, nil, err
		}
		i := slices.IndexFunc(members, func(e *etcd) bool {
			status, err := pb.NewMaintenanceClient(e.conn).Status(l.ctx, &pb.StatusRequest{})
			return err == nil && (status.Leader == status.Header.MemberId) == leader
		})
		if i < 0 {
			return nil, nil, fmt.Errorf("no member says that its being the leader is %t", leader)
		}
		sick := members[i]
		r, err := l.startRelay(sick.address)
		if err != nil {
			return nil, nil, err
		}
		endpoints := []string{r.address, members[(i+1)%3].address, members[(i+2)%3].address}
		p, err := l.open(quotaproxy, &etcd{address: strings.Join(endpoints, ",http://")})
		return p, func() error { return fault(sick, r) }, err
	}
}
