package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/tmc/grpc-websocket-proxy/wsproxy"
	"google.golang.org/grpc/status"
)

// statusPath matches the only HTTP requests that go to etcd as HTTP.
var statusPath = regexp.MustCompile(`^/(version|health|(livez|readyz)(/[\w-]+)?)$`)

type (
	callerKey struct{}
	intakeKey struct{}
	outboxKey struct{}
)

func callerOf(ctx context.Context) *caller { return ctx.Value(callerKey{}).(*caller) }
func intakeOf(ctx context.Context) *intake { return ctx.Value(intakeKey{}).(*intake) }
func outboxOf(ctx context.Context) *outbox { return ctx.Value(outboxKey{}).(*outbox) }

func (s *Server) newHTTPServer() (*http.Server, error) {
	gateway, err := s.newGateway()
	if err != nil {
		return nil, err
	}
	// A websocket runs the gateway in a goroutine of its own.
	gateway = wsproxy.WebsocketProxy(s.recovering(gateway),
		wsproxy.WithRequestMutator(func(_, outgoing *http.Request) *http.Request {
			outgoing.Method = http.MethodPost
			return outgoing
		}),
		wsproxy.WithMaxRespBodyBufferSize(1<<31-1),
		wsproxy.WithLogger(silence{}),
	)
	// TLS has been undone by the time a connection gets here.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler: s.recovering(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.serveHTTP(w, r, gateway)
		})),
		Protocols: &protocols,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:      s.limits.MaxStreams,
			MaxReceiveBufferPerStream: streamWindow,
			// Requests that wait for a place must not use up the window of one that has it.
			MaxReceiveBufferPerConnection: 1 << 30,
		},
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: greetingTimeout,
		ErrorLog:          log.New(io.Discard, "", 0), // clients' mistakes, which they are told about
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, callerKey{}, &c.(*conn).caller)
		},
	}, nil
}

func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request, gateway http.Handler) {
	if rest, ok := strings.CutPrefix(r.URL.Path, "/v3beta/"); ok {
		r.URL.Path, r.URL.RawPath = "/v3/"+rest, ""
	}
	from := callerOf(r.Context()).conn
	if err := s.origins.begin(from); err != nil {
		writeOwnError(w, err)
		return
	}
	defer s.origins.end(from)
	switch {
	case strings.HasPrefix(r.URL.Path, "/v3/"):
		s.serveGateway(w, r, gateway)
	case !statusPath.MatchString(r.URL.Path):
		http.NotFound(w, r)
	case r.Method != http.MethodGet:
		w.Header().Set("Allow", http.MethodGet)
		http.Error(w, "Method Not Allowed", http.StatusMethodNotAllowed)
	default:
		s.serveStatus(w, r)
	}
}

// serveGateway bounds what the gateway reads of a request, and holds of its replies.
func (s *Server) serveGateway(w http.ResponseWriter, r *http.Request, gateway http.Handler) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	control := http.NewResponseController(w)
	in := &intake{tiers: s.tiers, sender: &callerOf(ctx).sender, ctx: ctx, evict: func() {
		cancel(errTooSlow)
		_ = control.SetReadDeadline(time.Now()) // fails only if the client has gone
	}}
	defer in.close()
	out := &outbox{websocket: r.Header.Get("Upgrade") != "", reader: &callerOf(ctx).reader}
	defer out.close()
	r = r.WithContext(context.WithValue(context.WithValue(ctx, intakeKey{}, in), outboxKey{}, out))
	// Twice the limit leaves room for base64 and field names.
	limit := 2 * int64(s.limits.MaxRequestBytes)
	r.Body = limitedBody{metered{http.MaxBytesReader(w, r.Body, limit), in}, r.Body}
	if out.websocket {
		w = limitedUpgrade{w, limit, in}
	}
	gateway.ServeHTTP(w, r)
}

// limitedBody words its errors for the gateway, which shows their text to the client.
type limitedBody struct {
	metered
	io.Closer
}

func (b limitedBody) Read(p []byte) (int, error) {
	n, err := b.metered.Read(p)
	if errors.Is(err, io.EOF) {
		b.intake.arrived() // decoding may take a while yet
	} else if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = fmt.Errorf("quotaproxy: request not forwarded: %w", err)
	} else if errors.Is(err, errTooSlow) {
		err = errors.New(status.Convert(err).Message())
	}
	return n, err
}

// serveStatus makes a fresh request, so no header of the client's reaches etcd.
func (s *Server) serveStatus(w http.ResponseWriter, r *http.Request) {
	s.calls.Add(1)
	defer s.calls.Add(-1)
	path := r.URL.Path
	if query := r.URL.Query(); len(query) > 0 {
		path += "?" + query.Encode()
	}
	ctx, cancel := context.WithTimeout(r.Context(), etcdTimeout)
	defer cancel()
	reply, err := s.upstream.HTTP(ctx, callerOf(ctx).cert, path)
	if err != nil {
		if st, ok := status.FromError(err); ok {
			http.Error(w, st.Message(), runtime.HTTPStatusFromCode(st.Code()))
		} else {
			http.Error(w, "quotaproxy: no answer from etcd: "+err.Error(), http.StatusServiceUnavailable)
		}
		return
	}
	defer reply.Body.Close()
	for _, name := range []string{"Content-Type", "X-Content-Type-Options"} {
		w.Header()[name] = reply.Header[name]
	}
	w.WriteHeader(reply.StatusCode)
	_, _ = io.Copy(w, reply.Body) // the status is sent, so an error has nowhere to go
}

func (s *Server) recovering(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if cause := recover(); cause != nil {
				http.Error(w, status.Convert(s.panicked("http", cause)).Message(), http.StatusInternalServerError)
			}
		}()
		next.ServeHTTP(w, r)
	})
}

// limitedUpgrade bounds what a client may send on a websocket, whose messages
// wsproxy reads whole, however large.
type limitedUpgrade struct {
	http.ResponseWriter
	limit  int64
	intake *intake
}

func (u limitedUpgrade) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func (u limitedUpgrade) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	c, buffered, err := http.NewResponseController(u.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	limited := limitedConn{c, metered{io.LimitReader(buffered.Reader, u.limit), u.intake}}
	return limited, bufio.NewReadWriter(bufio.NewReader(limited), buffered.Writer), nil
}

type limitedConn struct {
	net.Conn
	reader io.Reader
}

func (c limitedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// silence is wsproxy's logger, which is handed every payload.
type silence struct{}

func (silence) Warnln(...any)  {}
func (silence) Debugln(...any) {}
