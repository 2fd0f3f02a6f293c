package database

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/database/plan"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

const (
	idMetric       = "etcd_server_id"
	versionMetric  = "etcd_server_version"
	revisionMetric = "etcd_debugging_mvcc_current_revision"
	sizeMetric     = "etcd_mvcc_db_total_size_in_bytes"
	inUseMetric    = "etcd_mvcc_db_total_size_in_use_in_bytes"
	quotaMetric    = "etcd_server_quota_backend_bytes"

	// Figures wait this long for a page that only adds to them.
	pageTimeout = 2 * time.Second
	quotaRetry  = 5 * time.Second
	// etcd logs a warning for each health check that finds an alarm.
	alarmInterval = time.Second
)

// contact is the way to one endpoint. It serves one call at a time.
type contact struct {
	endpoint string
	*upstream.Direct

	// A quota changes only at a restart, which ends the connection.
	quota      int64
	quotaErr   error
	quotaAsked time.Time

	alarms      []string // as Status has them in its errors
	alarmsAsked time.Time

	// A restore ends the connection too.
	checked   bool  // a look has found the member healthy over it
	compacted int64 // as last seen then
}

// connect gives the contact a new connection, unless it has one that works.
func (c *contact) connect(cluster *upstream.Cluster) error {
	if c.Direct != nil && !c.Lost() {
		return nil
	}
	c.hangUp()
	direct, err := cluster.Direct(c.endpoint)
	c.Direct = direct
	return err
}

func (c *contact) hangUp() {
	if c.Direct != nil {
		c.Close()
	}
	*c = contact{endpoint: c.endpoint}
}

// status returns the member's Status. What that leaves out comes from /metrics:
// the quota before etcd 3.6, and everything on the versions that answer only root.
func (c *contact) status(ctx context.Context) (*pb.StatusResponse, error) {
	status, err := pb.NewMaintenanceClient(c).Status(ctx, &pb.StatusRequest{})
	switch {
	case forbidden(err):
		status, unread := c.statusFromPages(ctx)
		if unread != nil {
			return nil, fmt.Errorf("%w, and %w", errOnlyRoot, unread)
		}
		return status, nil
	case err != nil:
		return nil, err
	case status.DbSizeQuota == 0 && !plan.Version(status.Version).Before(3, 6, 0):
		status.DbSizeQuota = defaultQuota // early releases of 3.6 report the flag, not its effect
	case status.DbSizeQuota == 0:
		status.DbSizeQuota = c.readQuota(ctx)
	}
	return status, nil
}

var errDefragmenting = errors.New("it is being defragmented")

// explain gives the cause of a failed call as people should read it.
func (c *contact) explain(ctx context.Context, err error) error {
	if grpcstatus.Code(err) != codes.DeadlineExceeded {
		return plain(err)
	}
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	if c.Defragmenting(ctx) {
		return errDefragmenting
	}
	return errNoAnswer
}

func (c *contact) readQuota(ctx context.Context) int64 {
	if c.quota == 0 && time.Since(c.quotaAsked) >= quotaRetry {
		ctx, cancel := context.WithTimeout(ctx, pageTimeout)
		defer cancel()
		gauges, err := c.Gauges(ctx, quotaMetric)
		c.quota, c.quotaErr, c.quotaAsked = gauges[quotaMetric].Value, err, time.Now()
	}
	return c.quota
}

// statusFromPages fills in the part of a Status that a sample needs.
func (c *contact) statusFromPages(ctx context.Context) (*pb.StatusResponse, error) {
	gauges, err := c.Gauges(ctx, idMetric, versionMetric, revisionMetric, sizeMetric, inUseMetric, quotaMetric)
	if err != nil {
		return nil, err
	}
	id, err := strconv.ParseUint(gauges[idMetric].Label, 16, 64)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", idMetric, err)
	}
	return &pb.StatusResponse{
		Header:  &pb.ResponseHeader{MemberId: id, Revision: gauges[revisionMetric].Value},
		Version: gauges[versionMetric].Label, Errors: c.readAlarms(ctx),
		DbSize: gauges[sizeMetric].Value, DbSizeInUse: gauges[inUseMetric].Value, DbSizeQuota: gauges[quotaMetric].Value,
	}, nil
}

// readAlarms asks /health, which from etcd 3.5 names an alarm as its reason for
// failing. The metric of alarms forgets them at a restart.
func (c *contact) readAlarms(ctx context.Context) []string {
	if time.Since(c.alarmsAsked) < alarmInterval {
		return c.alarms
	}
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	_, page, err := c.Get(ctx, "/health?serializable=true")
	if c.alarmsAsked = time.Now(); err == nil {
		c.alarms = nil
		for _, alarm := range []pb.AlarmType{pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT} {
			if strings.Contains(page, "ALARM "+alarm.String()) {
				c.alarms = append(c.alarms, "alarm:"+alarm.String())
			}
		}
	}
	return c.alarms
}
