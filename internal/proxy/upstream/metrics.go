package upstream

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// maxPage bounds a page from etcd. Its metrics take under 200 KiB.
const maxPage = 16 << 20

// Get reads a page of etcd's, whatever its status. Such pages need no token.
// They come over a connection of their own, which a load balancer may give to
// another member.
func (d *Direct) Get(ctx context.Context, path string) (status int, page string, err error) {
	response, err := d.member.get(ctx, d.web, path)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxPage))
	return response.StatusCode, string(body), err
}

// Gauge is a metric of etcd's that has one series, with at most one label.
type Gauge struct {
	Label string // the label's value
	Value int64
}

// Gauges reads the named metrics, and fails unless etcd has them all.
func (d *Direct) Gauges(ctx context.Context, names ...string) (map[string]Gauge, error) {
	status, page, err := d.Get(ctx, "/metrics")
	if err != nil {
		return nil, fmt.Errorf("GET /metrics: %w", err)
	}
	if status != http.StatusOK {
		return nil, fmt.Errorf("GET /metrics: status %d", status)
	}
	gauges := map[string]Gauge{}
	for line := range strings.Lines(page) {
		series, text, _ := strings.Cut(line, " ")
		name, labels, _ := strings.Cut(series, "{")
		if !slices.Contains(names, name) {
			continue
		}
		if value, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil {
			_, label, _ := strings.Cut(strings.TrimSuffix(labels, `"}`), `="`)
			gauges[name] = Gauge{label, int64(value)}
		}
	}
	for _, name := range names {
		if _, found := gauges[name]; !found {
			return nil, fmt.Errorf("/metrics has no %s", name)
		}
	}
	return gauges, nil
}
