package proxy

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// etcd changed the shape of its gateway's errors in 3.6, and clients written
// for the old one read fields that are gone. So the proxy follows the version
// that is behind it. Its own errors keep the old field `error` with any version,
// because Patroni reads nothing else.

const (
	versionTTL     = 10 * time.Second
	versionTimeout = time.Second
)

// etcdAge remembers whether the member in use is older than 3.6.
type etcdAge struct {
	mu    sync.Mutex
	old   bool
	until time.Time // zero before the first attempt has ended
}

// etcdIsOld asks etcd's /version now and then. With no answer the last one stands.
func (s *Server) etcdIsOld(ctx context.Context) bool {
	age := &s.etcdAge
	age.mu.Lock()
	old, known := age.old, time.Now().Before(age.until)
	if !known && !age.until.IsZero() {
		age.until = time.Now().Add(versionTimeout) // others go on with what is known
	}
	age.mu.Unlock()
	cert := callerOf(ctx).cert
	if known {
		return old
	}
	if _, err := s.upstream.For(cert); err != nil {
		return old // this caller cannot ask, which says nothing about etcd
	}

	ctx, cancel := context.WithTimeout(s.draining, versionTimeout)
	defer cancel()
	ttl := versionTimeout
	if reply, err := s.upstream.HTTP(ctx, cert, "/version"); err == nil {
		defer reply.Body.Close()
		var version struct {
			Server string `json:"etcdserver"`
		}
		if json.NewDecoder(io.LimitReader(reply.Body, 4096)).Decode(&version) == nil {
			old, ttl = strings.HasPrefix(version.Server, "3.4.") || strings.HasPrefix(version.Server, "3.5."), versionTTL
		}
	}
	age.mu.Lock()
	defer age.mu.Unlock()
	age.old, age.until = old, time.Now().Add(ttl)
	return old
}

// oldErrors makes a gateway report errors as etcd 3.5 does.
func oldErrors(base runtime.Marshaler) []runtime.ServeMuxOption {
	return []runtime.ServeMuxOption{
		runtime.WithMarshalerOption(runtime.MIMEWildcard, oldErrorMarshaler{base}),
		runtime.WithRoutingErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, code int) {
			http.Error(w, http.StatusText(code), code)
		}),
	}
}

// ownErrorMarshaler gives the proxy's own errors the old shape, which only adds to the new.
type ownErrorMarshaler struct{ runtime.Marshaler }

func (m ownErrorMarshaler) Marshal(v any) ([]byte, error) {
	if st, ok := v.(*spb.Status); ok && strings.HasPrefix(st.Message, "quotaproxy: ") {
		return oldErrorMarshaler(m).Marshal(v)
	}
	return m.Marshaler.Marshal(v)
}

// writeOwnError answers a request that does not reach the gateway.
func writeOwnError(w http.ResponseWriter, err error) {
	st := status.Convert(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(runtime.HTTPStatusFromCode(st.Code()))
	_ = json.NewEncoder(w).Encode(oldError{Error: st.Message(), Code: int32(st.Code()), Message: st.Message()}) // fails only if the client has gone
}

type oldErrorMarshaler struct{ runtime.Marshaler }

type oldError struct {
	Error   string            `json:"error"`
	Code    int32             `json:"code"`
	Message string            `json:"message"`
	Details []json.RawMessage `json:"details,omitempty"`
}

type oldStreamError struct {
	GRPCCode   int32  `json:"grpc_code"`
	HTTPCode   int    `json:"http_code"`
	Message    string `json:"message"`
	HTTPStatus string `json:"http_status"`
}

func (m oldErrorMarshaler) Marshal(v any) ([]byte, error) {
	switch v := v.(type) {
	case *spb.Status:
		body := oldError{Error: v.Message, Code: v.Code, Message: v.Message}
		for _, detail := range v.Details {
			encoded, err := m.Marshaler.Marshal(detail)
			if err != nil {
				return nil, err
			}
			body.Details = append(body.Details, encoded)
		}
		return json.Marshal(body)
	case map[string]proto.Message:
		if st, ok := v["error"].(*spb.Status); ok {
			code := runtime.HTTPStatusFromCode(codes.Code(st.Code))
			return json.Marshal(map[string]oldStreamError{"error": {st.Code, code, st.Message, http.StatusText(code)}})
		}
	}
	return m.Marshaler.Marshal(v)
}
