package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

const (
	loudKeys  = 100
	loudValue = 100_000
)

func loudKey(i int) []byte { return fmt.Appendf(nil, "/t/loud/large/%03d", i) }

// A flood is what the loud tenant does.
type flood struct {
	name    string
	clients int
	send    request

	keepsHistory bool
}

func floods() []flood {
	return []flood{
		{name: "16 lists of 10 MB", clients: 16, send: func(ctx context.Context, c *client) error {
			return readAtLeast(ctx, c, &pb.RangeRequest{Key: loudKey(0), RangeEnd: loudKey(loudKeys)}, loudKeys*loudValue)
		}},
		{name: "256 gets of 100 kB", clients: 256, send: func(ctx context.Context, c *client) error {
			return readAtLeast(ctx, c, &pb.RangeRequest{Key: loudKey(c.random.IntN(loudKeys))}, loudValue)
		}},
		{name: "512 puts of 1 kB", clients: 512, send: smallPuts("loud")},
	}
}

// smallPuts divides its clients among the tenants.
func smallPuts(tenants ...string) request {
	value := make([]byte, 1000)
	return func(ctx context.Context, c *client) error {
		_, err := c.kv.Put(ctx, &pb.PutRequest{Key: fmt.Append(nil, "/t/", tenants[c.id%len(tenants)], "/small/", c.id), Value: value})
		return err
	}
}

// tenancy is a path, and the quiet tenant's own connection to it.
type tenancy struct {
	name  string
	path  *path
	quiet *client
}

func benchLoudNeighbour(l *lab) error {
	all, err := l.openTenancies()
	if err != nil {
		return err
	}
	const directRow, uncappedRow = 0, 1
	l.slice, l.rounds = 17*l.slice, l.fewRounds()
	var peaks sample
	table("A quiet tenant's puts beside a flood", "Flood", "Path", "Quiet p50, ms", "p99, ms", "× direct", "× direct, by round", "Flood's requests/s", "× unlimited")
	for _, f := range floods() {
		rates := make([]sample, len(all))
		quiet, err := l.alternate(len(all), func(i int) (slice, error) {
			quiet, loud, err := l.beside(all[i], f)
			rates[i] = append(rates[i], loud.perSecond())
			return quiet, err
		})
		if err != nil {
			return err
		}
		for i, t := range all {
			pooled, rate := quiet[i].pooled(), rates[i][1:]
			row(f.name, t.name, fmt.Sprintf("%.1f", pooled.p50()/1000), fmt.Sprintf("%.1f", pooled.p99()/1000),
				fmt.Sprintf("%.2f", pooled.p99()/quiet[directRow].pooled().p99()), quiet[i].each(slice.p99).over(quiet[directRow].each(slice.p99)).spread(2),
				rate.median(0), rate.over(rates[uncappedRow][1:]).spread(2))
			if len(peaks) < len(all) { // the lists come first, since a peak never falls
				peaks = append(peaks, t.path.etcd.peakMiB())
			}
		}
		if err := l.profile(all[2].path, f.name, func() error {
			_, _, err := l.beside(all[2], f)
			return err
		}); err != nil {
			return err
		}
	}
	table("etcd's memory under 16 lists of 10 MB", "Path", "Peak RSS, MiB", "× direct")
	for i, t := range all {
		row(t.name, fmt.Sprintf("%.0f", peaks[i]), fmt.Sprintf("%.2f", peaks[i]/peaks[directRow]))
	}
	return nil
}

// openTenancies opens the direct path, the uncapped, the default, the capped, and those of -against.
func (l *lab) openTenancies() (all []tenancy, _ error) {
	for _, c := range []struct {
		route route
		seats string
	}{{direct, ""}, {quotaproxy, "unlimited"}, {quotaproxy, "auto"}, {quotaproxy, fmt.Sprint(l.seats)}} {
		t, err := l.openTenancy(c.route, c.seats, 0)
		if err != nil {
			return nil, err
		}
		all = append(all, t)
	}
	for _, r := range l.otherBuilds() {
		t, err := l.openTenancy(r, "", 0)
		if err != nil {
			return nil, err
		}
		all = append(all, t)
	}
	return all, nil
}

// openTenancy opens a route to an etcd of its own. seats and distance are for quotaproxy,
// and may be zero.
func (l *lab) openTenancy(r route, seats string, distance time.Duration) (t tenancy, _ error) {
	e, err := l.startEtcd()
	if err != nil {
		return t, err
	}
	for i := range loudKeys {
		if _, err := e.kv.Put(l.ctx, &pb.PutRequest{Key: loudKey(i), Value: make([]byte, loudValue)}); err != nil {
			return t, err
		}
	}
	if distance > 0 {
		if e, err = l.moveAway(e, distance); err != nil {
			return t, err
		}
	}
	if t.name = string(r); seats == "" {
		t.path, err = l.open(r, e)
	} else {
		t.name = "`max_concurrency: " + seats + "`"
		t.path, err = l.openQuotaproxy(e, settings{dataDir: l.newPath("checkpoint"), tenants: "max_bytes: 1GiB, max_concurrency: " + seats})
	}
	if err != nil {
		return t, err
	}
	conn, err := l.dial(t.path.address)
	t.quiet = &client{kv: pb.NewKVClient(conn)}
	return t, err
}

// settling is how long the quiet tenant's puts are left out after a flood begins.
const settling = 500 * time.Millisecond

// beside runs the quiet tenant for one slice of a flood. It stops when the flood
// stops sending, so that it does not profit by the calm while a queue drains.
func (l *lab) beside(t tenancy, f flood) (quiet, loud slice, err error) {
	until, cancel := context.WithTimeout(l.ctx, l.slice)
	defer cancel()
	settled, cancel := context.WithTimeout(until, settling)
	defer cancel()
	var group errgroup.Group
	group.Go(func() (err error) {
		loud, err = l.driveUntil(until, t.path, f.clients, f.send)
		return err
	})
	group.Go(func() (err error) {
		put := &pb.PutRequest{Key: []byte("/t/quiet/key"), Value: make([]byte, smallValue)}
		send := func(ctx context.Context, c *client) error {
			_, err := c.kv.Put(ctx, put)
			return err
		}
		if _, err = l.drivePaced(settled, t.quiet, send); err == nil {
			quiet, err = l.drivePaced(until, t.quiet, send)
		}
		return err
	})
	if err := group.Wait(); err != nil || f.keepsHistory {
		return quiet, loud, err
	}
	return quiet, loud, l.compact(t.path.etcd)
}

// pooled joins the latencies of all rounds: one has too few for a p99.
func (all series) pooled() (joined slice) {
	for _, s := range all {
		joined.latencies = append(joined.latencies, s.latencies...)
	}
	slices.Sort(joined.latencies)
	return joined
}

// readAtLeast does not decode the reply, which would take the cores from etcd.
func readAtLeast(ctx context.Context, c *client, r *pb.RangeRequest, want int) error {
	var got sizeCodec
	_, err := c.kv.Range(ctx, r, grpc.ForceCodecV2(&got))
	if err == nil && int(got) < want {
		err = fmt.Errorf("read %d bytes, want %d", got, want)
	}
	return err
}

// sizeCodec keeps only the size of a reply.
type sizeCodec int

func (*sizeCodec) Name() string { return "proto" }

func (*sizeCodec) Marshal(v any) (mem.BufferSlice, error) {
	encoded, err := proto.Marshal(v.(proto.Message))
	return mem.BufferSlice{mem.SliceBuffer(encoded)}, err
}

func (s *sizeCodec) Unmarshal(data mem.BufferSlice, _ any) error {
	*s = sizeCodec(data.Len())
	return nil
}
