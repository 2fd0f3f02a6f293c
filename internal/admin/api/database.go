package api

import (
	"context"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// ReadDatabase asks the member at conn about its file.
func ReadDatabase(ctx context.Context, conn grpc.ClientConnInterface) (*Database, error) {
	status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return nil, err
	}
	db := &Database{Bytes: status.DbSize, Alarms: alarmsIn(status.Errors)}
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
