package admin

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

// sendTimeout is how long a client has to read an answer.
const sendTimeout = time.Minute

// A failure is an error answer.
type failure struct {
	status int
	text   string
}

func fail(status int, format string, args ...any) *failure {
	return &failure{status, fmt.Sprintf(format, args...)}
}

// route serves a function's answer as JSON. It refuses parameters other than
// those named, since a misspelt "consistent" would otherwise go unnoticed.
func route[T any](answer func(context.Context, url.Values) (T, *failure), parameters ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query, failed := parseQuery(r.URL.RawQuery, parameters)
		var body T
		if failed == nil {
			body, failed = answer(r.Context(), query)
		}
		if failed != nil {
			writeJSON(w, r, failed.status, api.Problem{Error: failed.text})
			return
		}
		writeJSON(w, r, http.StatusOK, body)
	})
}

func noRoute(w http.ResponseWriter, r *http.Request) {
	writeJSON(w, r, http.StatusNotFound, api.Problem{Error: fmt.Sprintf("no route %q: under /api/v1/ are usage, timeline, top, find, explain and rules", r.URL.Path)})
}

func parseQuery(raw string, parameters []string) (url.Values, *failure) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, fail(http.StatusBadRequest, "bad query: %v", err)
	}
	for name, values := range query {
		if !slices.Contains(parameters, name) {
			return nil, fail(http.StatusBadRequest, "unknown parameter %q: this route takes %v", name, parameters)
		}
		if len(values) > 1 {
			return nil, fail(http.StatusBadRequest, "parameter %q is given more than once", name)
		}
	}
	return query, nil
}

// packed is an answer as gzipped JSON. A large one is packed within its turn
// and sent after it, so that a slow reader holds neither the turn nor more than
// a twentieth or so of the answer's size.
type packed []byte

func pack[T any](body T) packed {
	var out bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed) // fails only on a bad level
	_ = json.NewEncoder(zipped).Encode(body)               // every shape in api can be encoded
	_ = zipped.Close()
	return out.Bytes()
}

func writeJSON[T any](w http.ResponseWriter, r *http.Request, status int, body T) {
	answer, ready := any(body).(packed)
	if !ready {
		answer = pack(body)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Vary", "Accept-Encoding")
	from := io.Reader(bytes.NewReader(answer))
	// Usage of 10,000 groups is megabytes, and often travels through a port-forward.
	if status == http.StatusOK && acceptsGzip(r) {
		w.Header().Set("Content-Encoding", "gzip")
	} else {
		from, _ = gzip.NewReader(from) // pack has just written it
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTimeout)) // fails only with no connection
	w.WriteHeader(status)
	_, _ = io.Copy(w, from) // fails only when the client has gone
}

func acceptsGzip(r *http.Request) bool {
	for coding := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		if strings.TrimSpace(coding) == "gzip" {
			return true
		}
	}
	return false
}
