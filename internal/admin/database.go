package admin

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

const (
	statusInterval = 15 * time.Second
	statusTimeout  = 5 * time.Second
)

// database remembers etcd's last word on its file, so that a scrape never waits for etcd.
type database struct {
	conn    grpc.ClientConnInterface
	log     *zap.Logger
	last    atomic.Pointer[api.Database] // nil while etcd does not tell
	failing atomic.Bool
}

func (d *database) run(ctx context.Context) {
	ticker := time.NewTicker(statusInterval)
	defer ticker.Stop()
	for {
		d.refresh(ctx)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (d *database) refresh(ctx context.Context) {
	if d.conn == nil {
		return
	}
	call, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := api.ReadDatabase(call, d.conn)
	if ctx.Err() != nil {
		return
	}
	d.last.Store(status)
	if wasFailing := d.failing.Swap(err != nil); err != nil && !wasFailing {
		d.log.Info("etcd's database size is left out of usage and metrics while its Status call fails", zap.Error(err))
	}
}
