package admin

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

const (
	statusInterval = 15 * time.Second
	statusTimeout  = 5 * time.Second
	// A reader of usage waits this long for a new size, and asks at most this often.
	freshness = time.Second
)

// database remembers etcd's last word on its file, so that a scrape never waits for etcd.
type database struct {
	conn    grpc.ClientConnInterface
	log     *zap.Logger
	last    atomic.Pointer[api.Database] // nil while etcd does not tell
	failing atomic.Bool
	asked   atomic.Pointer[time.Time]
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

// freshen keeps the size from trailing the live bytes that are shown beside it.
func (d *database) freshen(ctx context.Context) {
	if asked := d.asked.Load(); d.failing.Load() || asked != nil && time.Since(*asked) < freshness {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, freshness)
	defer cancel()
	d.refresh(ctx)
}

func (d *database) refresh(ctx context.Context) {
	if d.conn == nil {
		return
	}
	d.asked.Store(new(time.Now()))
	call, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := ReadDatabase(call, d.conn)
	if ctx.Err() != nil {
		return
	}
	d.last.Store(status)
	if wasFailing := d.failing.Swap(err != nil); err != nil && !wasFailing {
		d.log.Info("etcd's database size is left out of usage and metrics while its Status call fails", zap.Error(err))
	}
}

// ReadDatabase asks the member at conn about its file.
func ReadDatabase(ctx context.Context, conn grpc.ClientConnInterface) (*api.Database, error) {
	status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return nil, err
	}
	db := &api.Database{Bytes: status.DbSize, Alarms: alarmsIn(status.Errors)}
	if status.DbSizeInUse > 0 {
		db.InUseBytes = new(status.DbSizeInUse)
	}
	if status.DbSizeQuota > 0 {
		db.QuotaBytes = new(status.DbSizeQuota)
	}
	return db, nil
}

// alarmsIn picks the alarms out of a Status reply's errors, where each member's
// reads like "memberID:1 alarm:NOSPACE". The Alarm call would cost a raft proposal.
func alarmsIn(statusErrors []string) (alarms []string) {
	for _, text := range statusErrors {
		if _, name, found := strings.Cut(text, "alarm:"); found {
			alarms = append(alarms, strings.TrimSpace(name))
		}
	}
	slices.Sort(alarms)
	return slices.Compact(alarms)
}
