// Package proxy serves etcd's client port: gRPC, the JSON gateway and the health
// endpoints. It forwards each call as it is, after asking the enforcer about
// those that can put keys.
//
// A caller is the client at the far end of a connection. A call is one unary
// request with its reply; a stream is everything else. A write is a call that
// can put a key: Put, Txn, Lock, Campaign or Proclaim. A probe is a Txn that
// makes etcd check a write without running it. docs/compatibility.md lists all
// that changes in transit.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // etcd accepts gzip
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

const (
	// A worker keeps its grown stack from call to call. An open stream occupies
	// one, so there are enough for an API server's watches and its calls.
	streamWorkers = 256

	// Static windows spare the pings that estimate bandwidth. grpc-go widens a
	// stream's window for a larger message once it starts to read it.
	streamWindow = 256 << 10
	connWindow   = 16 << 20

	// Far below what etcd takes, so no client can break a connection that others share.
	maxHeaderBytes = 128 << 10
)

// etcd's defaults. grpc-go's own would drop kube-apiserver for pinging too often.
var (
	pingPolicy = keepalive.EnforcementPolicy{MinTime: 5 * time.Second}
	pingParams = keepalive.ServerParameters{Time: 2 * time.Hour, Timeout: 20 * time.Second}
)

// Options configures a Server. Enforcer and Upstream are required.
type Options struct {
	Enforcer      *enforce.Enforcer
	Upstream      *upstream.Cluster
	TLS           *tls.Config           // nil serves plain text
	AdvertiseURLs []string              // empty names the address that the caller reached
	Limits        config.Limits         // a zero field takes its default
	Log           *zap.Logger           // nil discards
	Registerer    prometheus.Registerer // nil exports no metrics
}

// Server is the proxy's client port.
type Server struct {
	enforcer  *enforce.Enforcer
	upstream  *upstream.Cluster
	tls       *tls.Config
	advertise []string
	limits    config.Limits
	log       *zap.Logger
	metrics   *metrics
	logins    logins
	methods   map[string]method // by path
	rights    rights
	tiers     []*tier
	budget    budget
	origins   origins
	etcdAge   etcdAge

	grpc                 *grpc.Server
	http                 *http.Server
	grpcConns, httpConns *handoff
	start                sync.Once
	fullLog, cutLog      rate.Sometimes

	draining context.Context // ends when Shutdown begins
	drain    context.CancelFunc
	overdue  context.Context // ends admissionTime later
	giveUp   context.CancelFunc
	calls    atomic.Int64 // that have arrived and have no answer yet
	traffic  atomic.Int64 // bytes to and from clients, so far
}

// New prepares a server. It does not contact etcd.
func New(o Options) (*Server, error) {
	if o.Enforcer == nil || o.Upstream == nil {
		return nil, errors.New("the proxy needs an enforcer and an upstream cluster")
	}
	if o.Log == nil {
		o.Log = zap.NewNop()
	}
	s := &Server{
		enforcer:  o.Enforcer,
		upstream:  o.Upstream,
		tls:       offerBothProtocols(o.TLS),
		advertise: o.AdvertiseURLs,
		limits:    withDefaults(o.Limits),
		log:       o.Log,
		metrics:   newMetrics(),
		methods:   knownMethods(),
		tiers:     newTiers(),
		grpcConns: newHandoff(),
		httpConns: newHandoff(),
		fullLog:   rate.Sometimes{Interval: time.Minute},
		cutLog:    rate.Sometimes{Interval: time.Second},
	}
	s.budget = budget{limit: int64(s.limits.MaxReplyMemory), metrics: s.metrics, owed: map[*reader]struct{}{}}
	s.origins = origins{maxConns: s.limits.MaxConnections, maxCalls: s.limits.MaxCalls, metrics: s.metrics, byName: map[string]*origin{}}
	if err := s.metrics.register(o.Registerer, s); err != nil {
		return nil, fmt.Errorf("register the proxy's metrics: %w", err)
	}
	var err error
	if s.http, err = s.newHTTPServer(); err != nil {
		return nil, fmt.Errorf("set up the JSON gateway: %w", err)
	}
	s.draining, s.drain = context.WithCancel(context.Background())
	s.overdue, s.giveUp = context.WithCancel(context.Background())
	s.grpc = grpc.NewServer(
		grpc.ForceServerCodecV2(rawCodec{}),
		grpc.UnknownServiceHandler(s.handle),
		grpc.Creds(callerCredentials{}),
		grpc.NumStreamWorkers(streamWorkers),
		experimental.BufferPool(mem.DefaultBufferPool()), // a server would keep the one from before codec.go set it
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(uint32(s.limits.MaxStreams)),
		grpc.KeepaliveEnforcementPolicy(pingPolicy),
		grpc.KeepaliveParams(pingParams),
	)
	return s, nil
}

func withDefaults(l config.Limits) config.Limits {
	d := config.Default().Limits
	return config.Limits{
		MaxConnections:  limitOr(l.MaxConnections, d.MaxConnections),
		MaxStreams:      limitOr(l.MaxStreams, d.MaxStreams),
		MaxCalls:        limitOr(l.MaxCalls, d.MaxCalls),
		MaxReplyMemory:  cmp.Or(l.MaxReplyMemory, d.MaxReplyMemory),
		MaxRequestBytes: limitOr(l.MaxRequestBytes, d.MaxRequestBytes),
		MaxTxnDepth:     limitOr(l.MaxTxnDepth, d.MaxTxnDepth),
	}
}

func limitOr[T int | config.Size](limit, fallback T) T {
	if limit <= 0 {
		return fallback
	}
	return min(limit, math.MaxInt32)
}

// Serve accepts connections from l, which must not do TLS itself, and closes it
// on return. It returns nil once Shutdown begins. Several listeners may be
// served at once.
func (s *Server) Serve(l net.Listener) error {
	defer l.Close()
	defer context.AfterFunc(s.draining, func() { _ = l.Close() })()
	s.start.Do(func() {
		// A handoff fails only by being closed, which Shutdown does.
		go func() { _ = s.grpc.Serve(s.grpcConns) }()
		go func() { _ = s.http.Serve(s.httpConns) }()
	})
	for {
		raw, err := l.Accept()
		if err == nil {
			s.accept(raw)
			continue
		}
		select {
		case <-s.draining.Done():
			return nil
		default:
		}
		if errors.Is(err, net.ErrClosed) {
			return fmt.Errorf("accept on %s: %w", l.Addr(), err)
		}
		// Most likely out of file descriptors, which closing connections give back.
		s.fullLog.Do(func() { s.log.Warn("cannot accept a connection", zap.Error(err)) })
		time.Sleep(50 * time.Millisecond)
	}
}
