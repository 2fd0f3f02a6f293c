package admin

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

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
	writeJSON(w, r, http.StatusNotFound, api.Problem{Error: fmt.Sprintf("no route %q: under /api/v1/ are usage, top, explain and rules", r.URL.Path)})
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

func writeJSON[T any](w http.ResponseWriter, r *http.Request, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Vary", "Accept-Encoding")
	out := io.Writer(w)
	// Usage of 10,000 groups is megabytes, and often travels through a port-forward.
	if status == http.StatusOK && acceptsGzip(r) {
		w.Header().Set("Content-Encoding", "gzip")
		zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // fails only on a bad level
		defer zipped.Close()
		out = zipped
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(out).Encode(body) // fails only when the client has gone
}

func acceptsGzip(r *http.Request) bool {
	for coding := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		if strings.TrimSpace(coding) == "gzip" {
			return true
		}
	}
	return false
}
