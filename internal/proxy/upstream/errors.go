package upstream

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// errCut ends the calls on a link that we close. gRPC would say Canceled, on
// which etcd's client sends a write again.
var errCut = status.Error(codes.Unavailable, "quotaproxy: the connection to the etcd member was closed")

// NeverSent reports whether err, from Invoke or NewStream, proves that the call
// did not reach etcd. Any other error is etcd's answer or leaves the outcome
// unknown.
func NeverSent(err error) bool {
	_, ok := errors.AsType[*unsentError](err)
	return ok
}

// unsentError is a gRPC status that also carries the proof for NeverSent.
type unsentError struct{ status *status.Status }

func (e *unsentError) Error() string              { return e.status.Err().Error() }
func (e *unsentError) GRPCStatus() *status.Status { return e.status }

func unsent(err error) error { return &unsentError{status.Convert(err)} }

// unreachable is unsent for an error from gRPC's own attempt to start a call.
func unreachable(err error) error {
	if s := status.Convert(err); s.Code() == codes.Unavailable {
		return &unsentError{status.New(codes.Unavailable, "quotaproxy: cannot reach etcd: "+s.Message())}
	}
	return unsent(err)
}
