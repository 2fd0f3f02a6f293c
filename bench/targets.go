package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// A target is one figure that the proxy should reach with a hard rule and no other setting.
type target struct {
	work, figure string
	atMost       bool
	bound        float64
	// measure returns the figure, and what it was worked out from.
	measure func(*lab) (float64, string, error)
}

func targets() (all []target) {
	rewatch := flood{name: "rewatches of 100 MB of history", clients: 1, keepsHistory: true}
	for _, f := range append(floods(), rewatch) {
		all = append(all, target{"A quiet tenant beside " + f.name, "p99 × direct", true, 0.3, func(l *lab) (float64, string, error) { return l.protection(f) }})
	}
	for _, w := range []struct {
		name     string
		flood    flood
		quiet    bool
		distance time.Duration
	}{
		{"64 writers beside a quiet tenant", flood{clients: manyClients, send: smallPuts("loud")}, true, 0},
		{"64 writers beside a quiet tenant, 10 ms from etcd", flood{clients: manyClients, send: smallPuts("loud")}, true, 10 * time.Millisecond},
		{"512 writers alone", flood{clients: 512, send: smallPuts("loud")}, false, 0},
		{"Two tenants with 256 writers each", flood{clients: 512, send: smallPuts("loud", "other")}, false, 0},
	} {
		all = append(all, target{w.name, "rate × `unlimited`", false, 0.9, func(l *lab) (float64, string, error) { return l.priceOfSeats(w.flood, w.quiet, w.distance) }})
	}
	all = append(all,
		target{"Creates through kube-apiserver", "rate × direct", false, 0.88, (*lab).createRate},
		target{"Txn of 4 KiB, 64 clients", "CPU × grpc-proxy", true, 0.7, (*lab).txnCPU})
	for _, u := range unreadLoads() {
		all = append(all, target{u.name, "peak RSS, MiB", true, 512, func(l *lab) (float64, string, error) { return l.peakUnder(u) }})
	}
	return all
}

func benchTargets(l *lab) error {
	table("Targets, with a hard rule and no other setting", "Work", "Figure", "Target", "Measured", "Met", "From")
	for _, t := range targets() {
		if !strings.Contains(t.work, l.only) {
			continue
		}
		if err := inLab(l.ctx, l.options, func(l *lab) error {
			figure, from, err := t.measure(l)
			if err != nil {
				return err
			}
			sign, met, decimals := "≥", figure >= t.bound, 2
			if t.atMost {
				sign, met = "≤", figure <= t.bound
			}
			if t.bound > 1 {
				decimals = 0
			}
			row(t.work, t.figure, fmt.Sprint(sign, " ", t.bound), fmt.Sprintf("%.*f", decimals, figure), map[bool]string{true: "yes", false: "no"}[met], from)
			return nil
		}); err != nil {
			return fmt.Errorf("%s: %w", t.work, err)
		}
	}
	return nil
}

// protection takes the two paths in strict turns, each longer than automatic seats
// are remembered. So every flood begins with no limit.
func (l *lab) protection(f flood) (float64, string, error) {
	var both [2]tenancy
	var floods [2]flood
	for i, r := range []route{direct, quotaproxy} {
		t, err := l.openTenancy(r, "", 0)
		if both[i], floods[i] = t, f; err == nil && f.keepsHistory {
			floods[i].send, err = l.rewatches(t.path)
		}
		if err != nil {
			return 0, "", err
		}
	}
	l.slice *= 25
	var quiet [2]series
	for range (l.fewRounds() + 1) / 2 {
		for i, t := range both {
			s, _, err := l.beside(t, floods[i])
			if err != nil {
				return 0, "", err
			}
			quiet[i] = append(quiet[i], s)
		}
	}
	base, ours := quiet[0].pooled().p99(), quiet[1].pooled().p99()
	return ours / base, fmt.Sprintf("%.1f ms against %.1f", ours/1000, base/1000), nil
}

// rewatches writes 100 MB of history. Its request watches one key from the start, five
// times a second, and hangs up.
func (l *lab) rewatches(p *path) (request, error) {
	for i := range 10_000 {
		if _, err := p.etcd.kv.Put(l.ctx, &pb.PutRequest{Key: fmt.Append(nil, "/t/loud/history/", i%1000), Value: make([]byte, 10_000)}); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context, _ *client) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := openWatch(ctx, p.conn(0), &pb.WatchCreateRequest{Key: []byte("/t/loud/history/0"), StartRevision: 1})
		if err == nil {
			_, err = stream.Recv()
		}
		time.Sleep(200 * time.Millisecond)
		return err
	}, nil
}

func openWatch(ctx context.Context, conn *grpc.ClientConn, create *pb.WatchCreateRequest) (pb.Watch_WatchClient, error) {
	stream, err := pb.NewWatchClient(conn).Watch(ctx)
	if err != nil {
		return nil, err
	}
	return stream, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}})
}

// priceOfSeats compares a flood's rate under the default with that under no limit.
func (l *lab) priceOfSeats(f flood, besideQuiet bool, distance time.Duration) (float64, string, error) {
	var both [2]tenancy
	for i, seats := range []string{"unlimited", ""} {
		var err error
		if both[i], err = l.openTenancy(quotaproxy, seats, distance); err != nil {
			return 0, "", err
		}
	}
	l.slice, l.rounds = 10*l.slice, l.fewRounds()
	all, err := l.alternate(len(both), func(i int) (loud slice, err error) {
		if besideQuiet {
			_, loud, err = l.beside(both[i], f)
		} else if loud, err = l.drive(both[i].path, f.clients, f.send); err == nil {
			err = l.compact(both[i].path.etcd)
		}
		return loud, err
	})
	return ratio(all, slice.perSecond, "a second", err)
}

func (l *lab) createRate() (float64, string, error) {
	planes, err := l.openControlPlanes(direct, quotaproxy)
	if err != nil {
		return 0, "", err
	}
	l.slice, l.rounds = 10*l.slice, 2*l.fewRounds()
	measure := func(i int) (slice, error) {
		return l.drive(planes[i].path, kubeClients, func(ctx context.Context, _ *client) error { return planes[i].create(ctx, "default", "ConfigMap") })
	}
	all, err := l.alternate(len(planes), measure)
	if err == nil {
		err = l.profile(planes[1].path, "Create", func() error { _, err := measure(1); return err })
	}
	return ratio(all, slice.perSecond, "a second", err)
}

func (l *lab) txnCPU() (float64, string, error) {
	paths, err := l.openEach(slices.Concat([]route{grpcProxy, quotaproxy}, l.otherBuilds()))
	if err != nil {
		return 0, "", err
	}
	var requests []request
	for _, p := range paths {
		o, err := l.createObjects(p.etcd, "configmaps", 6400, 100, largeValue)
		if err != nil {
			return 0, "", err
		}
		requests = append(requests, updates(o, largeValue))
	}
	measure := func(i int) (slice, error) {
		s, err := l.drive(paths[i], manyClients, requests[i])
		if err != nil {
			return s, err
		}
		return s, l.compact(paths[i].etcd)
	}
	all, err := l.alternate(len(paths), measure)
	if err == nil {
		err = l.profile(paths[1], "Txn", func() error { _, err := measure(1); return err })
	}
	return ratio(all, slice.proxyMicros, "µs", err)
}

// ratio compares the second contender with the first, round by round, and shows any others.
func ratio(all []series, figure func(slice) float64, unit string, err error) (float64, string, error) {
	if err != nil {
		return 0, "", err
	}
	base, ours := all[0].each(figure), all[1].each(figure)
	from := fmt.Sprintf("%s %s against %s", ours.median(0), unit, base.median(0))
	for _, other := range all[2:] {
		from += "; another build " + other.each(figure).over(base).median(2)
	}
	return ours.over(base).quantile(0.5), from, nil
}
