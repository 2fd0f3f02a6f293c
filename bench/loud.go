package main

import (
	"context"
	"fmt"
	"slices"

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
}

func floods() []flood {
	value := make([]byte, 1000)
	return []flood{
		{"16 lists of 10 MB", 16, func(ctx context.Context, c *client) error {
			return readAtLeast(ctx, c, &pb.RangeRequest{Key: loudKey(0), RangeEnd: loudKey(loudKeys)}, loudKeys*loudValue)
		}},
		{"256 gets of 100 kB", 256, func(ctx context.Context, c *client) error {
			return readAtLeast(ctx, c, &pb.RangeRequest{Key: loudKey(c.random.IntN(loudKeys))}, loudValue)
		}},
		{"512 puts of 1 kB", 512, func(ctx context.Context, c *client) error {
			_, err := c.kv.Put(ctx, &pb.PutRequest{Key: fmt.Append(nil, "/t/loud/small/", c.id), Value: value})
			return err
		}},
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
	l.slice, l.rounds = 12*l.slice, l.fewRounds()
	var peaks sample
	table("A quiet tenant's puts beside a flood", "Flood", "Path", "Quiet p50, ms", "p99, ms", "× direct", "× direct, by round", "Flood's requests/s", "× uncapped")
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

// openTenancies opens the direct path, the uncapped, the capped, and those of -against, uncapped.
func (l *lab) openTenancies() (all []tenancy, _ error) {
	const capped = route("capped")
	for _, r := range append([]route{direct, quotaproxy, capped}, l.otherBuilds()...) {
		e, err := l.startEtcd()
		if err != nil {
			return nil, err
		}
		for i := range loudKeys {
			if _, err := e.kv.Put(l.ctx, &pb.PutRequest{Key: loudKey(i), Value: make([]byte, loudValue)}); err != nil {
				return nil, err
			}
		}
		t := tenancy{name: string(r)}
		if r == capped {
			t.name = fmt.Sprintf("`max_concurrency: %d`", l.seats)
			t.path, err = l.openQuotaproxy(e, settings{dataDir: l.newPath("checkpoint"), tenants: fmt.Sprint("max_bytes: 1GiB, max_concurrency: ", l.seats)})
		} else {
			t.path, err = l.open(r, e)
		}
		if r == quotaproxy {
			t.name = "quotaproxy, uncapped"
		}
		if err != nil {
			return nil, err
		}
		conn, err := l.dial(t.path.address)
		if err != nil {
			return nil, err
		}
		t.quiet = &client{kv: pb.NewKVClient(conn)}
		all = append(all, t)
	}
	return all, nil
}

// beside runs the quiet tenant for one slice of a flood. It stops when the flood
// stops sending, so that it does not profit by the calm while a queue drains.
func (l *lab) beside(t tenancy, f flood) (quiet, loud slice, err error) {
	until, cancel := context.WithTimeout(l.ctx, l.slice)
	defer cancel()
	var group errgroup.Group
	group.Go(func() (err error) {
		loud, err = l.driveUntil(until, t.path, f.clients, f.send)
		return err
	})
	group.Go(func() (err error) {
		put := &pb.PutRequest{Key: []byte("/t/quiet/key"), Value: make([]byte, smallValue)}
		quiet, err = l.drivePaced(until, t.quiet, func(ctx context.Context, c *client) error {
			_, err := c.kv.Put(ctx, put)
			return err
		})
		return err
	})
	if err := group.Wait(); err != nil {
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
