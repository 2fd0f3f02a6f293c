package proxy

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// startSeated gives each tenant two seats, and returns the links that clients'
// calls take to etcd.
func startSeated(t *testing.T, options ...func(*setup)) (*rig, [2]*etcdtest.Link) {
	etcd := etcdtest.Start(t)
	links := [2]*etcdtest.Link{etcdtest.NewLink(t, etcd.URL), etcdtest.NewLink(t, etcd.URL)}
	r := startOn(t, etcd, append(options, func(s *setup) { s.forward.Endpoints = []string{links[0].URL, links[1].URL} })...)
	r.enforcer.SetRules(r.enforcer.Policy().Rules, map[string]keyspace.Settings{"t": {MaxConcurrency: new(int64(2))}}, false)
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/k"), Value: []byte("v")}))(t)
	return r, links
}

func (r *rig) awaitSeats(group string, taken int64, waiting int) {
	r.t.Helper()
	etcdtest.Eventually(r.t, fmt.Sprintf("%d seats and %d waiting in %s", taken, waiting, group), func() error {
		g, _, _ := r.enforcer.Group(group)
		if g.Seats.Taken > 2 {
			r.t.Fatalf("%d seats are taken", g.Seats.Taken)
		}
		if g.Seats.Taken != taken || g.Seats.Waiting != waiting {
			return fmt.Errorf("%d and %d", g.Seats.Taken, g.Seats.Waiting)
		}
		return nil
	})
}

// seatedCalls has one call of each kind that takes a seat in t/a.
func (r *rig) seatedCalls() []func(context.Context) error {
	key := []byte("/t/a/k")
	list := &pb.RangeRequest{Key: []byte("/t/a/"), RangeEnd: []byte("/t/a0")}
	return []func(context.Context) error{
		func(ctx context.Context) error { return errOf(r.kv.Range(ctx, list)) },
		func(ctx context.Context) error { return errOf(r.kv.Put(ctx, &pb.PutRequest{Key: key})) },
		func(ctx context.Context) error {
			return errOf(r.kv.Txn(ctx, &pb.TxnRequest{Success: ops(getOf("/t/a/k"))}))
		},
		func(ctx context.Context) error {
			return errOf(r.kv.Txn(ctx, &pb.TxnRequest{Success: ops(nestedOf(&pb.TxnRequest{Failure: ops(putOf("/t/a/k", nil))}))}))
		},
		func(ctx context.Context) error {
			return errOf(r.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("/t/a/gone")}))
		},
		func(ctx context.Context) error {
			stream, err := r.kv.RangeStream(ctx, list)
			for err == nil {
				_, err = stream.Recv()
			}
			if errors.Is(err, io.EOF) || status.Code(err) == codes.Unimplemented { // before etcd 3.7
				return nil
			}
			return err
		},
		func(ctx context.Context) error {
			body := `{"key":"` + base64.StdEncoding.EncodeToString(key) + `"}`
			reply, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, r.url+"/v3/kv/range", strings.NewReader(body)))(r.t))
			if err != nil {
				return err
			}
			return reply.Body.Close()
		},
	}
}

func TestEveryKindOfCallWaitsForASeat(t *testing.T) {
	r, links := startSeated(t)
	calls := r.seatedCalls()
	for _, call := range calls { // so that none has anything else to ask etcd
		if err := call(r.ctx); err != nil {
			t.Fatal(err)
		}
	}
	for _, link := range links {
		link.Freeze()
	}
	var running sync.WaitGroup
	defer running.Wait()
	for _, call := range calls {
		running.Go(func() {
			if err := call(r.ctx); err != nil {
				t.Error(err)
			}
		})
	}
	r.awaitSeats("t/a", 2, len(calls)-2)
	etcdtest.Eventually(t, "the reason", func() error {
		if q := r.load("t/a").Queues; q == nil || q[activity.Seat].Waiting != len(calls)-2 {
			return fmt.Errorf("%+v", q)
		}
		return nil
	})

	// Those that give up leave the queue, and a neighbour has seats of its own.
	impatient, giveUp := context.WithCancel(r.ctx)
	for _, call := range calls {
		running.Go(func() { _ = call(impatient) })
	}
	r.awaitSeats("t/a", 2, 2*len(calls)-2)
	running.Go(func() { _, _ = r.kv.Range(impatient, &pb.RangeRequest{Key: []byte("/t/b/k")}) })
	r.awaitSeats("t/b", 1, 0)
	giveUp()
	r.awaitSeats("t/a", 2, len(calls)-2)
	r.awaitSeats("t/b", 0, 0)

	for _, link := range links {
		link.Resume()
	}
	running.Wait()
	r.awaitSeats("t/a", 0, 0)
	r.awaitReservations(0)
	must(r.kv.Range(r.ctx, &pb.RangeRequest{Key: []byte("/t/"), RangeEnd: []byte("/t0")}))(t)
	etcdtest.Eventually(t, "the counters", func() error {
		report := r.enforcer.Usage()
		if load := report.Groups[0].Load; load.Requests != uint64(1+3*len(calls)) || load.Waits < uint64(2*len(calls)-2) ||
			load.Waited == 0 || load.ReadBytes == 0 || report.SpanningReads.Requests != 1 {
			return fmt.Errorf("%+v, and spanning %+v", load, report.SpanningReads)
		}
		return nil
	})
}

func TestARangeStreamThatIsNotReadGivesItsSeatsBack(t *testing.T) {
	r, _ := startSeated(t)
	for i := range 40 {
		must(r.etcd.Client.Do(r.ctx, etcdtest.Put(fmt.Sprint("/t/a/", i), 1<<20)))(t)
	}
	if err := r.enforcer.CatchUp(r.ctx); err != nil {
		t.Fatal(err)
	}
	stream := must(r.kv.RangeStream(r.ctx, &pb.RangeRequest{Key: []byte("/t/a/"), RangeEnd: []byte("/t/a0")}))(t)
	if _, err := stream.Recv(); status.Code(err) == codes.Unimplemented {
		t.Skip("this etcd has no RangeStream")
	}
	must(r.kv.DeleteRange(r.ctx, &pb.DeleteRangeRequest{Key: []byte("/t/a/0")}))(t)
	r.awaitSeats("t/a", 0, 0)
}

func TestAFailoverLeaksNoSeat(t *testing.T) {
	r, links := startSeated(t)
	for _, link := range links {
		link.Freeze()
	}
	var running sync.WaitGroup
	calls := r.seatedCalls()[:5]
	for _, call := range calls {
		running.Go(func() { _ = call(r.ctx) })
	}
	r.awaitSeats("t/a", 2, len(calls)-2)
	links[0].Cut()
	links[1].Resume()
	running.Wait()
	r.awaitSeats("t/a", 0, 0)
	etcdtest.Eventually(t, "the other member", func() error { return calls[0](r.ctx) })
}

func TestACallerWithNoRightTakesNoSeat(t *testing.T) {
	r, _ := startSeated(t, followAsRoot(t))
	addUsers(r.ctx, t, r.etcd.Client)
	must(r.client().AuthEnable(r.ctx))(t)
	login := func(name string) context.Context {
		token := must(pb.NewAuthClient(r.conn).Authenticate(r.ctx, &pb.AuthenticateRequest{Name: name, Password: password}))(t).Token
		return metadata.AppendToOutgoingContext(r.ctx, rpctypes.TokenFieldNameGRPC, token)
	}
	a, b := login("a"), login("b")

	// With both seats taken, a call can only be answered if it never queues.
	holder := r.enforcer.NewCall(&enforce.Op{Key: []byte("/t/a/k"), Value: make([]byte, 1<<20)})
	if err := holder.Sit(r.ctx, func(context.Context) error { return nil }); err != nil {
		t.Fatal(err)
	}
	calls := r.seatedCalls()[:6]
	for i, call := range calls {
		if err := call(b); !errors.Is(err, rpctypes.ErrGRPCPermissionDenied) && (err != nil || i < 5) {
			t.Errorf("call %d of another tenant got %v", i, err)
		}
	}
	var running sync.WaitGroup
	defer running.Wait()
	for _, call := range calls {
		running.Go(func() {
			if err := call(a); err != nil {
				t.Error(err)
			}
		})
	}
	r.awaitSeats("t/a", 2, len(calls))
	holder.Rise(false)
}

func TestAHardGroupIsHeldBackOnlyWhileItMakesANeighbourLate(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	r := startOn(t, etcd, func(s *setup) { s.forward.Endpoints = []string{link.URL} })
	get := func(tenant string) error {
		return errOf(r.kv.Range(r.ctx, &pb.RangeRequest{Key: []byte("/t/" + tenant + "/k")}))
	}
	seats := func() enforce.Seating {
		g, _, _ := r.enforcer.Group("t/loud")
		return g.Seats
	}
	for range 20 {
		if err := get("quiet"); err != nil {
			t.Fatal(err)
		}
	}
	for range 100 { // calls that stay under way
		c := r.enforcer.NewCall(&enforce.Op{Key: []byte("/t/loud/k")})
		if err := c.Sit(r.ctx, func(context.Context) error { return nil }); err != nil {
			t.Fatal(err)
		}
		defer c.Rise(false)
	}
	if err := get("loud"); err != nil || seats().Chosen != 0 {
		t.Fatalf("with nobody hurt: %+v, %v", seats(), err)
	}

	delay := 25 * time.Millisecond
	etcdtest.Eventually(t, "a limit", func() error {
		link.Freeze()
		time.AfterFunc(delay, link.Resume)
		delay += delay / 4 // a busy machine's calm is slow
		if err := get("quiet"); err != nil || seats().Chosen == 0 {
			return errors.Join(err, errors.New("there is none"))
		}
		return nil
	})
	// It waits until the neighbour has been silent for a while.
	if err := get("loud"); err != nil || seats().Chosen != 0 || r.load("t/loud").Waits != 1 || r.load("t/quiet").Waits != 0 {
		t.Errorf("in the end: %+v, %+v, %v", seats(), r.load("t/loud"), err)
	}
}
