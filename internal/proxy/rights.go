package proxy

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quotaproxy/quotaproxy/internal/etcderr"
)

const (
	authOffTTL = time.Second // short: until it ends, anyone may read a refusal
	authOnTTL  = 10 * time.Second
	grantTTL   = 5 * time.Second
	tokenTTL   = 10 * time.Second
	maxGrants  = 4096
)

// grant identifies a caller together with the keys it asked to write, or a token alone.
type grant [sha256.Size]byte

// rights finds out whether etcd would let a caller make a write, so that one who
// may not gets etcd's error and learns nothing about a group.
//
// Denials are not remembered: a probe costs etcd what the denied write would have.
type rights struct {
	mu        sync.Mutex
	authOn    bool
	authUntil time.Time           // authOn holds until then
	grants    map[grant]time.Time // when each expires
}

// forget drops all that was learnt, because auth was turned on or off.
func (r *rights) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.authUntil, r.grants = time.Time{}, nil
}

// check returns nil if the caller may run both branches, or else the status for it.
// Compares need no probe: a refused Txn that has any still goes to etcd.
func (r *rights) check(ctx context.Context, w *write) error {
	if on, err := r.authIsOn(ctx, w.call); err != nil || !on {
		return err
	}
	request, err := w.asTxn()
	if err != nil {
		return err
	}
	dropValues(request.Success)
	dropValues(request.Failure)
	g, err := grantFor(w.call, request)
	if err != nil || r.granted(g) {
		return err
	}
	for _, branch := range [][]*pb.RequestOp{request.Success, request.Failure} {
		if err := w.probe(ctx, branch); err != nil {
			return err
		}
	}
	r.remember(g, grantTTL)
	return nil
}

// checkToken has etcd answer for a simple token before a write with it takes
// room. Such a token ends in a raft index, and etcd holds a call until it has
// applied that index: for ever, if the token is made up or from before a restore.
func (r *rights) checkToken(ctx context.Context, w *write) error {
	token := w.token()
	if strings.Count(token, ".") != 1 { // a JWT has two
		return nil
	}
	g := grant(sha256.Sum256([]byte("token " + token)))
	if r.granted(g) {
		return nil
	}
	// An empty Txn needs no permission, and the member answers it alone.
	_, err := w.ask(ctx, &pb.TxnRequest{})
	if err == nil {
		r.remember(g, tokenTTL)
	}
	return err
}

// authIsOn reads one key with a token that cannot be valid, which etcd ignores
// while auth is off. AuthStatus would cost a raft proposal.
func (r *rights) authIsOn(ctx context.Context, c *call) (bool, error) {
	r.mu.Lock()
	on, known := r.authOn, time.Now().Before(r.authUntil)
	r.mu.Unlock()
	// A token suggests that auth has just been turned on.
	if known && (on || !c.hasToken()) {
		return on, nil
	}

	asked := time.Now()
	bounded, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	_, err := pb.NewKVClient(c.etcd).Range(
		metadata.NewOutgoingContext(bounded, metadata.Pairs(rpctypes.TokenFieldNameGRPC, "quotaproxy-is-auth-on")),
		&pb.RangeRequest{Key: []byte{0}, Serializable: true, CountOnly: true})
	on = etcderr.Is(err, denials...)
	if err != nil && !on {
		return false, forWriter(ctx, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.authOn, r.authUntil = on, asked.Add(authOffTTL)
	if on {
		r.authUntil = asked.Add(authOnTTL)
	}
	return on, nil
}

func (c *call) hasToken() bool {
	return len(c.md[rpctypes.TokenFieldNameGRPC])+len(c.md[rpctypes.TokenFieldNameSwagger]) > 0
}

func (r *rights) granted(g grant) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Now().Before(r.grants[g])
}

func (r *rights) remember(g grant, ttl time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.grants == nil || len(r.grants) >= maxGrants {
		r.grants = map[grant]time.Time{}
	}
	r.grants[g] = time.Now().Add(ttl)
}

// grantFor hashes all that etcd reads to identify the caller, so no token is kept.
func grantFor(c *call, request *pb.TxnRequest) (grant, error) {
	ops, err := proto.Marshal(&pb.TxnRequest{Success: request.Success, Failure: request.Failure})
	if err != nil {
		return grant{}, status.Errorf(codes.Internal, "quotaproxy: cannot encode the Txn: %v", err)
	}
	var cert []byte
	if c.caller.cert != nil {
		cert = c.caller.cert.Raw
	}
	h := sha256.New()
	_, _ = fmt.Fprintf(h, "%q%q%q%d:", c.md[rpctypes.TokenFieldNameGRPC], c.md[rpctypes.TokenFieldNameSwagger], c.md[gatewayMark], len(cert))
	h.Write(cert)
	h.Write(ops)
	return grant(h.Sum(nil)), nil
}

// probe has etcd check ops, for validity and for the caller's rights, as the
// failure branch of a Txn that cannot fail. That uses no revision, but is a raft
// proposal if ops write.
func (c *call) probe(ctx context.Context, ops []*pb.RequestOp) error {
	if len(ops) == 0 {
		return nil
	}
	request := proto.CloneOf(&pb.TxnRequest{Failure: ops})
	dropValues(request.Failure)
	_, err := c.ask(ctx, request)
	return err
}

// dropValues keeps a probe small. A value that makes its put invalid leaves a byte.
func dropValues(ops []*pb.RequestOp) {
	for _, op := range ops {
		if p := op.GetRequestPut(); p != nil && p.IgnoreValue {
			p.Value = p.Value[:min(len(p.Value), 1)]
		} else if p != nil {
			p.Value = nil
		} else if nested := op.GetRequestTxn(); nested != nil {
			dropValues(nested.Success)
			dropValues(nested.Failure)
		}
	}
}

// ask sends a Txn that writes nothing, as the caller. Its error is the one that
// the call itself would have got.
func (c *call) ask(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	bounded, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	reply, err := pb.NewKVClient(c.etcd).Txn(c.outgoing(bounded), request)
	if err == nil {
		return reply, nil
	}
	text := status.Convert(err).Message()
	if k := c.method.kind; (k == lock || k == campaign || k == proclaim) && strings.HasPrefix(text, "etcdserver: ") {
		return nil, status.Error(codes.Unknown, text) // as the Lock and Election services report it
	}
	return nil, forWriter(ctx, err)
}
