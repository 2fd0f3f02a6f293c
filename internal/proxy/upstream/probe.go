package upstream

import (
	"context"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// probeRequest is a linearizable read: only a member that is in touch with a
// leader and applying entries answers it. Unlike /health it ignores alarms,
// under which reads and deletes must still flow.
var probeRequest = &pb.RangeRequest{Key: []byte("health"), CountOnly: true}

// race probes the current member, and after its head start the others too. It
// returns nil and nil if the current member answers before another has won.
func (h *health) race(ctx context.Context, timeout time.Duration) (winner *member, err error) {
	if !h.cluster.serving {
		return nil, h.probeCurrent(ctx, timeout) // a command would rather wait than be cut
	}
	ctx, cancel := context.WithCancel(ctx)
	began := time.Now()
	var rivals sync.WaitGroup
	rivals.Go(func() {
		if nap.For(ctx, headStart) {
			if winner = h.search(ctx, h.answersNeeded); winner != nil {
				cancel()
			}
		}
	})
	err = h.probeCurrent(ctx, timeout)
	cancel()
	if rivals.Wait(); err == nil || winner == nil {
		return nil, err
	}
	return winner, fmt.Errorf("no answer for %s, while another member kept answering", time.Since(began).Round(time.Millisecond))
}

func (h *health) answersNeeded(m *member) int {
	if time.Since(h.leftAt[m]) < shunTime {
		return answersToReturn
	}
	return answersToWin
}

func (h *health) probeCurrent(ctx context.Context, timeout time.Duration) (err error) {
	if h.conn == nil {
		if h.conn, err = h.cluster.own.dial(h.cluster.current.Load(), streamWindow, 0); err != nil {
			return err
		}
	}
	if err = probe(ctx, h.conn, timeout); err != nil {
		// The next probe dials at once, where this connection would back off.
		h.hangUp()
	}
	return err
}

func (h *health) hangUp() {
	if h.conn != nil {
		_ = h.conn.Close()
		h.conn = nil
	}
}

// search returns the first other member to give its number of answers, or nil.
func (h *health) search(ctx context.Context, answers func(*member) int) *member {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	well := make(chan *member, len(h.cluster.members))
	var probes sync.WaitGroup
	for _, m := range h.cluster.members {
		if m == h.cluster.current.Load() {
			continue
		}
		probes.Go(func() {
			if h.answers(ctx, m, answers(m)) {
				well <- m
				cancel()
			}
		})
	}
	probes.Wait()
	close(well)
	return <-well
}

// answers reports whether m answers n probes, each an answerInterval after the last.
func (h *health) answers(ctx context.Context, m *member, n int) bool {
	conn, err := h.cluster.own.dial(m, streamWindow, 0)
	if err != nil {
		return false
	}
	defer conn.Close()
	if probe(ctx, conn, searchTimeout) != nil {
		return false
	}
	tick := time.NewTicker(answerInterval)
	defer tick.Stop()
	for range n - 1 {
		select {
		case <-tick.C:
		case <-ctx.Done():
		}
		if probe(ctx, conn, searchTimeout) != nil {
			return false
		}
	}
	return true
}

// probe returns nil if the member serves a linearizable read within timeout.
func probe(ctx context.Context, conn *grpc.ClientConn, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		var reached peer.Peer
		_, err := pb.NewKVClient(conn).Range(ctx, probeRequest, grpc.Peer(&reached))
		// etcd checks permission after it has heard from the leader, so a
		// refusal is as good as an answer and the probe needs no token.
		if err == nil || etcderr.Is(err, rpctypes.ErrGRPCUserEmpty, rpctypes.ErrGRPCPermissionDenied, rpctypes.ErrGRPCAuthOldRevision) {
			return nil
		}
		// Errors such as "leader changed" pass by themselves.
		if reached.Addr == nil || !nap.For(ctx, retryPause) {
			return err
		}
	}
}
