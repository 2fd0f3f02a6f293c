package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/credentials"

	"github.com/quotaproxy/quotaproxy/internal/proxy/socket"
)

// greetingTimeout bounds the TLS handshake and the first bytes of a connection.
const greetingTimeout = 20 * time.Second

// caller is who is at the far end of a connection.
type caller struct {
	number  uint64            // of the connection
	cert    *x509.Certificate // verified; nil without one
	address net.Addr          // the client's end
	reached net.Addr          // the proxy's end
	conn    *conn
	sender  sender
	reader  reader
	named   atomic.Pointer[named] // as at its last write
}

// AuthType makes a caller the credentials.AuthInfo of its gRPC connection.
func (*caller) AuthType() string { return "quotaproxy" }

// conn is an accepted connection that counts against the limit until closed.
type conn struct {
	net.Conn           // after TLS
	reader   io.Reader // replays what sniffing consumed, then reads Conn
	raw      net.Conn
	caller   caller
	server   *Server

	// Under the lock of origins.
	origin *origin // nil unless it is counted
	calls  int
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	c.server.traffic.Add(int64(n))
	c.caller.sender.delivered.Add(int64(n))
	return n, err
}

// Write goes in pieces, so that Shutdown sees a large reply make progress.
func (c *conn) Write(p []byte) (written int, _ error) {
	for piece := range slices.Chunk(p, 64<<10) {
		n, err := c.Conn.Write(piece)
		c.server.traffic.Add(int64(n))
		c.caller.reader.written.Add(int64(n))
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *conn) Close() error {
	defer c.caller.reader.close()
	defer c.server.origins.forget(c)
	return c.Conn.Close()
}

// cutOff closes the connection for the sake of a setting under limits.
func (c *conn) cutOff(limit string) {
	s := c.server
	s.metrics.cutConnections.WithLabelValues(limit).Inc()
	s.cutLog.Do(func() {
		s.log.Warn("closing a client's connection to make room for others", zap.Stringer("client", c.caller.address), zap.String("limit", "limits."+limit))
	})
	_ = c.raw.Close() // closing TLS would wait for a client that has stopped reading
}

// accept takes over a new connection without waiting for it.
func (s *Server) accept(raw net.Conn) {
	raw = socket.Tune(raw)
	c := &conn{Conn: raw, raw: raw, caller: caller{address: raw.RemoteAddr(), reached: raw.LocalAddr()}, server: s}
	c.caller.conn = c
	c.caller.reader = reader{budget: &s.budget, cut: func() { c.cutOff("max_reply_memory") }}
	if !s.origins.admit(c) {
		s.metrics.refusedConnections.Inc()
		_ = raw.Close()
		s.fullLog.Do(func() {
			s.log.Warn("closing new connections: limits.max_connections is reached", zap.Int("max_connections", s.limits.MaxConnections))
		})
		return
	}
	go func() {
		if err := s.route(c); err != nil {
			s.log.Debug("connection closed before its first request", zap.Stringer("client", raw.RemoteAddr()), zap.Error(err))
			_ = c.Close()
		}
	}()
}

// route hands c to the gRPC server or to the HTTP server.
func (s *Server) route(c *conn) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = s.panicked("handshake", cause)
		}
	}()
	defer context.AfterFunc(s.draining, func() { _ = c.raw.Close() })()
	if err := c.SetDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return err
	}
	if s.tls != nil {
		secure := tls.Server(c.raw, s.tls)
		if err := secure.Handshake(); err != nil {
			return err
		}
		c.Conn = secure
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			c.caller.cert = chains[0][0]
		}
	}
	reader, isGRPC, err := sniff(c.Conn, s.tls != nil)
	if err != nil {
		return err
	}
	c.reader = reader
	if err := c.SetDeadline(time.Time{}); err != nil {
		return err
	}
	if isGRPC {
		return s.grpcConns.give(c)
	}
	return s.httpConns.give(c)
}

func (s *Server) closeConns() {
	for _, c := range s.origins.list() {
		_ = c.raw.Close() // closing TLS would wait for a client that has stopped reading
	}
}

// offerBothProtocols returns cfg with ALPN set, also on what it loads for each client.
func offerBothProtocols(cfg *tls.Config) *tls.Config {
	if cfg == nil {
		return nil
	}
	cfg = cfg.Clone()
	cfg.NextProtos = []string{"h2", "http/1.1"}
	if load := cfg.GetConfigForClient; load != nil {
		cfg.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			loaded, err := load(hello)
			return offerBothProtocols(loaded), err
		}
	}
	return cfg
}

// handoff is a listener that route feeds.
type handoff struct {
	conns  chan net.Conn
	closed chan struct{}
	close  sync.Once
}

func newHandoff() *handoff {
	return &handoff{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (h *handoff) give(c net.Conn) error {
	select {
	case h.conns <- c:
		return nil
	case <-h.closed:
		return net.ErrClosed
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case c := <-h.conns:
		return c, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.close.Do(func() { close(h.closed) })
	return nil
}

func (*handoff) Addr() net.Addr { return &net.TCPAddr{} }

// callerCredentials tells grpc-go who is on a connection whose handshake is done.
type callerCredentials struct{}

func (callerCredentials) ServerHandshake(c net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return c, &c.(*conn).caller, nil
}

func (callerCredentials) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.ErrUnsupported
}

func (callerCredentials) Info() credentials.ProtocolInfo            { return credentials.ProtocolInfo{} }
func (c callerCredentials) Clone() credentials.TransportCredentials { return c }
func (callerCredentials) OverrideServerName(string) error           { return nil }
