package api

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	// MaxTop is the most keys that /api/v1/top lists.
	MaxTop = 1000

	requestTimeout  = time.Minute
	maxAnswerBytes  = 1 << 30
	maxProblemBytes = 64 << 10
)

// Client reads a proxy's admin listener.
type Client struct {
	address string // as given, for messages
	base    *url.URL
	http    *http.Client
}

// NewClient takes an http, https or unix URL, or host:port. With a TLS
// configuration host:port means https.
func NewClient(address string, tlsConfig *tls.Config) (*Client, error) {
	transport := &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}
	scheme := "http://"
	if tlsConfig != nil {
		scheme = "https://"
	}
	raw := address
	if path, ok := strings.CutPrefix(address, "unix://"); ok {
		raw = scheme + "localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}
	} else if !strings.Contains(address, "://") {
		raw = scheme + address
	}
	base, err := url.Parse(raw)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("admin address %q: want host:port or an http://, https:// or unix:// URL", address)
	}
	if base.User != nil {
		address = base.Redacted()
	}
	return &Client{address: address, base: base, http: &http.Client{Transport: transport, Timeout: requestTimeout}}, nil
}

// Usage returns a group and those below it, or every group if group is empty.
// If consistent, the proxy catches up with etcd first.
func (c *Client) Usage(ctx context.Context, group string, consistent bool) (Usage, error) {
	return c.UsageSince(ctx, group, 0, consistent)
}

// UsageSince is Usage with growth over the given period. 0 is the proxy's default.
func (c *Client) UsageSince(ctx context.Context, group string, period time.Duration, consistent bool) (Usage, error) {
	query := url.Values{"group": {group}, "consistent": {strconv.FormatBool(consistent)}}
	if period > 0 {
		query.Set("since", period.String())
	}
	return getGroup[Usage](ctx, c, "usage", query)
}

// Top returns the largest and hottest keys of a group, or of all etcd if group is empty.
func (c *Client) Top(ctx context.Context, group string, limit int, consistent bool) (Top, error) {
	return getGroup[Top](ctx, c, "top", url.Values{"group": {group}, "limit": {strconv.Itoa(limit)}, "consistent": {strconv.FormatBool(consistent)}})
}

// Explain returns the groups of a key.
func (c *Client) Explain(ctx context.Context, key []byte, consistent bool) (Explanation, error) {
	return get[Explanation](ctx, c, "explain", url.Values{"key": {string(key)}, "consistent": {strconv.FormatBool(consistent)}})
}

// Rules returns the rules in force.
func (c *Client) Rules(ctx context.Context) (Rules, error) {
	return get[Rules](ctx, c, "rules", nil)
}

// problemError is a Problem that the admin listener answered with.
type problemError struct {
	status int
	text   string
}

func (e problemError) Error() string { return e.text }

// getGroup is get for a query that names a group. Names are escaped, so one that
// is not found is tried again as if it had been copied from a key.
func getGroup[T any](ctx context.Context, c *Client, route string, query url.Values) (T, error) {
	answer, err := get[T](ctx, c, route, query)
	name := query.Get("group")
	escaped := keyspace.Escape([]byte(name))
	if problem, _ := errors.AsType[problemError](err); problem.status != http.StatusNotFound || escaped == name {
		return answer, err
	}
	query.Set("group", escaped)
	answer, again := get[T](ctx, c, route, query)
	if problem, _ := errors.AsType[problemError](again); problem.status == http.StatusNotFound {
		return answer, err // it has the name as it was typed
	}
	return answer, again
}

func get[T any](ctx context.Context, c *Client, route string, query url.Values) (T, error) {
	var answer T
	target := c.base.JoinPath("api/v1", route)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return answer, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		return answer, fmt.Errorf("no answer from the admin listener at %s: %w", c.address, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		var problem Problem
		if json.NewDecoder(io.LimitReader(response.Body, maxProblemBytes)).Decode(&problem) == nil && problem.Error != "" {
			return answer, problemError{response.StatusCode, problem.Error}
		}
		return answer, fmt.Errorf("%s answered HTTP %d: is it quotaproxy's admin listener, and is the scheme right?", c.address, response.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(&answer); err != nil {
		return answer, fmt.Errorf("read the answer of %s: %w", c.address, err)
	}
	return answer, nil
}
