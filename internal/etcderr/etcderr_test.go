package etcderr

import (
	"errors"
	"fmt"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestIs(t *testing.T) {
	for err, want := range map[error]bool{
		rpctypes.ErrGRPCCompacted: true,
		rpctypes.ErrCompacted:     true,
		status.Error(codes.Unknown, rpctypes.ErrCompacted.Error()):         true,
		fmt.Errorf("scan: %w", rpctypes.ErrGRPCCompacted):                  true,
		errors.New("watch canceled: " + rpctypes.ErrGRPCCompacted.Error()): true,
		rpctypes.ErrGRPCFutureRev:                                          false, // of the same code
		nil:                                                                false,
	} {
		for _, known := range []error{rpctypes.ErrCompacted, rpctypes.ErrGRPCCompacted} {
			if got := Is(err, rpctypes.ErrNoLeader, known); got != want {
				t.Errorf("Is(%v, %v) = %t", err, known, got)
			}
		}
	}
}
