package api

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// ReadDatabase asks the member at conn about its file.
func ReadDatabase(ctx context.Context, conn grpc.ClientConnInterface) (*Database, error) {
	status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return nil, err
	}
	db := &Database{Bytes: status.DbSize}
	if status.DbSizeInUse > 0 {
		db.InUseBytes = new(status.DbSizeInUse)
	}
	if status.DbSizeQuota > 0 {
		db.QuotaBytes = new(status.DbSizeQuota)
	}
	return db, nil
}
