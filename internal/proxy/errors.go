package proxy

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/v3/concurrency"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// etcdTimeout bounds a write or a probe. etcd gives up on a proposal after about
// 7 s, so this ends only those that a hung member holds.
const etcdTimeout = 30 * time.Second

var (
	errDraining   = status.Error(codes.Unavailable, "quotaproxy: shutting down")
	errEtcdSilent = status.Errorf(codes.Unavailable, "quotaproxy: no answer from etcd within %s", etcdTimeout)
	errPanic      = status.Error(codes.Internal, "quotaproxy: internal error; the proxy's log has the cause")
)

// forClient turns the error of a request sent to etcd under ctx into the
// client's. etcd's own errors pass untouched, since clients know them by their
// text. Failures of the hop become Unavailable in the proxy's words: clientv3
// resends even a write on Canceled, on DeadlineExceeded, and on some of
// grpc-go's texts.
func forClient(ctx context.Context, err error) error {
	st := status.Convert(err)
	if strings.HasPrefix(st.Message(), "etcdserver: ") {
		return err
	}
	if ended := endedBy(ctx); ended != nil {
		return ended
	}
	if invitesResend(st.Code()) || st.Code() == codes.Unavailable && !strings.HasPrefix(st.Message(), "quotaproxy: ") {
		return status.Errorf(codes.Unavailable, "quotaproxy: no answer from etcd: %s", st.Message())
	}
	return err
}

// forWriter is forClient for a write, which must not be resent even when it is
// etcd that gave up on it.
func forWriter(ctx context.Context, err error) error {
	err = forClient(ctx, err)
	if st := status.Convert(err); invitesResend(st.Code()) && endedBy(ctx) == nil {
		return status.Errorf(codes.Unavailable, "quotaproxy: no answer from etcd: %s", st.Message())
	}
	return err
}

func invitesResend(code codes.Code) bool {
	return code == codes.Canceled || code == codes.DeadlineExceeded
}

// endedBy returns why ctx has ended, as a status, or nil.
func endedBy(ctx context.Context) error {
	cause := context.Cause(ctx)
	if deadline, ok := ctx.Deadline(); cause == nil && ok && !time.Now().Before(deadline) {
		cause = context.DeadlineExceeded // etcd's timer can fire before ours
	}
	if _, isStatus := status.FromError(cause); isStatus {
		return cause
	}
	return status.FromContextError(cause).Err()
}

// admissionStatus gives an error or a verdict of the enforcer its gRPC form,
// on its way to the client.
func admissionStatus(err error) error {
	if refusal, ok := errors.AsType[*enforce.Refusal](err); ok {
		text := strings.ToValidUTF8(refusal.Error(), "?")
		st := status.New(codes.ResourceExhausted, text)
		detailed, err := st.WithDetails(&errdetails.QuotaFailure{
			Violations: []*errdetails.QuotaFailure_Violation{{Subject: keyspace.Shorten(refusal.Group), Description: text}},
		})
		if err == nil {
			st = detailed
		}
		return st.Err()
	}
	if unavailable, ok := errors.AsType[*enforce.Unavailable](err); ok {
		return status.Error(codes.Unavailable, unavailable.Error())
	}
	if errors.Is(err, enforce.ErrReservedKey) {
		return status.Error(codes.PermissionDenied, err.Error())
	}
	if errors.Is(err, enforce.ErrTooManyOps) {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return status.FromContextError(err).Err()
}

var denials = []error{
	rpctypes.ErrGRPCPermissionDenied, rpctypes.ErrGRPCUserEmpty,
	rpctypes.ErrGRPCInvalidAuthToken, rpctypes.ErrGRPCAuthOldRevision,
}

// rejections are raised before a request is proposed, or before any of it is
// applied.
var rejections = []error{
	rpctypes.ErrGRPCEmptyKey, rpctypes.ErrGRPCKeyNotFound, rpctypes.ErrGRPCValueProvided,
	rpctypes.ErrGRPCLeaseProvided, rpctypes.ErrGRPCTooManyOps, rpctypes.ErrGRPCDuplicateKey,
	rpctypes.ErrGRPCInvalidClientAPIVersion, rpctypes.ErrGRPCInvalidSortOption,
	rpctypes.ErrGRPCLeaseNotFound, rpctypes.ErrGRPCRequestTooLarge, rpctypes.ErrGRPCRequestTooManyRequests,
	rpctypes.ErrGRPCNotCapable, rpctypes.ErrGRPCNotSupportedForLearner,
}

// singleStepRejections prove as much only for a write that is one Txn inside
// etcd. A Lock or Campaign can meet them after its key is written.
var singleStepRejections = []error{
	rpctypes.ErrGRPCCompacted, rpctypes.ErrGRPCFutureRev, rpctypes.ErrGRPCNoLeader,
	concurrency.ErrElectionNotLeader,
}

// provesNotWritten reports whether etcd's error rules out that the write took place.
func provesNotWritten(err error, blocking bool) bool {
	return etcderr.Is(err, denials...) || etcderr.Is(err, rejections...) || !blocking && etcderr.Is(err, singleStepRejections...) ||
		strings.HasPrefix(status.Convert(err).Message(), "grpc: received message larger than max") // etcd's limit: the proxy takes replies of any size
}

// alarms are raised before a write is proposed, or when its turn to be applied
// has come, so it cannot commit later. But it may have committed: etcd applies the
// write that crosses its quota, and then reports "database space exceeded".
var alarms = []error{rpctypes.ErrGRPCNoSpace, rpctypes.ErrGRPCCorrupt}

// provesEnded reports whether etcd's error shows that it has finished with the write.
func provesEnded(err error) bool { return etcderr.Is(err, alarms...) }
