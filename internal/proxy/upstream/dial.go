package upstream

import (
	"context"
	"crypto/tls"
	"math"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

const (
	// Static windows spare both sides the pings with which gRPC sizes them. A
	// stream's window is also the most that a stalled reader makes us buffer;
	// the connection's is given back on arrival, so it stalls nobody else.
	callWindow       = 1 << 20
	streamWindow     = 256 << 10
	connectionWindow = 16 << 20

	connectTimeout = 5 * time.Second

	// etcd allows a ping every 5 s, and none on a connection without streams.
	pingInterval = 10 * time.Second
	pingTimeout  = 10 * time.Second
)

// dial returns a connection to m that is made on first use. After idle with no
// call it hangs up until the next; 0 means never.
func (id *identity) dial(m *member, window int32, idle time.Duration, more ...grpc.DialOption) (*grpc.ClientConn, error) {
	creds := insecure.NewCredentials()
	if m.secure {
		creds = freshTLS{credentials.NewTLS(nil), func() *tls.Config { return id.tlsConfig(m) }}
	}
	return grpc.NewClient("passthrough:///etcd", append([]grpc.DialOption{
		grpc.WithAuthority(m.authority),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return m.dial(ctx) }),
		grpc.WithTransportCredentials(creds),
		grpc.WithNoProxy(),
		grpc.WithDisableServiceConfig(),
		grpc.WithDisableRetry(),
		grpc.WithIdleTimeout(idle),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingTimeout}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: connectTimeout,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	}, more...)...)
}

// tlsConfig is for one handshake: it holds what the files hold now.
func (id *identity) tlsConfig(m *member) *tls.Config {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: m.serverName()}
	if roots := id.cluster.roots; roots != nil {
		cfg.RootCAs = roots.Current()
	}
	if id.pair != nil {
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return id.pair.Current(), nil }
	}
	return cfg
}

// freshTLS builds its settings for each handshake, because tls.Config has no
// hook through which to reload RootCAs.
type freshTLS struct {
	credentials.TransportCredentials
	config func() *tls.Config
}

func (f freshTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(f.config()).ClientHandshake(ctx, authority, conn)
}

func (f freshTLS) Clone() credentials.TransportCredentials { return f }
