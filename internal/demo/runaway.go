package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/nap"
)

const (
	letGoTimeout = 30 * time.Second
	letGoPoll    = 100 * time.Millisecond
)

var (
	runaway   = step{key: "/t/hooli/status", kib: 90}
	neighbour = step{key: "/t/globex/news", kib: 10}
)

// runAway rewrites one key until the brake stops it, and then compacts etcd.
func (t *tour) runAway(ctx context.Context) error {
	fmt.Fprintln(t.out, "\nA runaway writer stays inside its limit, but its old revisions fill etcd. The brake holds it back.")
	op, call := runaway.op()
	var revision int64
	for times := 0; ; times++ {
		reply, err := t.client.Do(ctx, op)
		if status.Code(err) == codes.ResourceExhausted {
			fmt.Fprintf(t.out, "  %-32s done     %d times\n", call, times)
			t.showRefusal(call, err)
			break
		} else if err != nil {
			return fmt.Errorf("%s: %w", runaway.key, err)
		}
		revision = reply.Put().Header.Revision
	}

	fmt.Fprintln(t.out, "\nIts neighbours go on writing.")
	if err := t.take(ctx, neighbour); err != nil {
		return err
	}

	fmt.Fprintln(t.out, "\nCompaction frees the old revisions, and the brake lets go by itself.")
	if _, err := t.client.Compact(ctx, revision, clientv3.WithCompactPhysical()); err != nil {
		return err
	}
	fmt.Fprintf(t.out, "  %-32s done\n", fmt.Sprint("compact ", revision))
	t.enforcer.Resample(ctx)
	for deadline := time.Now().Add(letGoTimeout); t.enforcer.Brake().Tight; nap.For(ctx, letGoPoll) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return errors.New("etcd is still tight after a compaction")
		}
		// etcd counts its free pages only when it commits, and nobody else writes here.
		rewrite, _ := neighbour.op()
		if _, err := t.client.Do(ctx, rewrite); err != nil {
			return fmt.Errorf("%s: %w", neighbour.key, err)
		}
	}
	return t.take(ctx, runaway)
}
