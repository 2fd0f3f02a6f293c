package harness

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// Overfill rewrites a key, straight on the member, until etcd raises NOSPACE.
func (m *Member) Overfill(t testing.TB, key string) {
	t.Helper()
	for range 2000 {
		if _, err := m.Client.Do(t.Context(), etcdtest.Put(key, 64<<10)); errors.Is(err, rpctypes.ErrNoSpace) {
			return
		}
	}
	t.Fatal("etcd raised no alarm")
}

// ProlongDefragment makes the member's next defragmentation last until release is
// called. It leaves a snapshot unread, which the old file must wait for. The file
// must be over a megabyte, and no page that is freed meanwhile counts as free.
func (m *Member) ProlongDefragment(t testing.TB) (release func()) {
	t.Helper()
	conn, err := grpc.NewClient(strings.TrimPrefix(m.URL, "http://"),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	if err != nil {
		t.Fatal(err)
	}
	release = func() { _ = conn.Close() }
	t.Cleanup(release)
	stream, err := pb.NewMaintenanceClient(conn).Snapshot(context.Background(), &pb.SnapshotRequest{})
	if err == nil {
		_, err = stream.Recv()
	}
	if err != nil {
		t.Fatalf("snapshot of %s: %v", m.Name, err)
	}
	return release
}

// Defragmenting reports whether the member's metrics say that it is.
func (m *Member) Defragmenting() bool { return m.Metric("etcd_disk_defrag_inflight ") > 0 }

// Metric returns the member's first series that begins with prefix, or else 0.
func (m *Member) Metric(prefix string) (value float64) {
	client := http.Client{Timeout: etcdtest.Patience}
	response, err := client.Get(m.URL + "/metrics")
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	for line := range strings.Lines(string(page)) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, _ = strconv.ParseFloat(fields[len(fields)-1], 64)
			break
		}
	}
	return value
}

// Span is the time that one defragmentation took. To is zero if it did not finish.
type Span struct{ From, To time.Time }

// Defragmentations reads them from the member's log, which needs --log-level=info.
func (m *Member) Defragmentations() (spans []Span) {
	for _, entry := range m.LogEntries() {
		switch entry.Msg {
		case "defragmenting":
			spans = append(spans, Span{From: entry.At})
		case "finished defragmenting directory":
			spans[len(spans)-1].To = entry.At
		}
	}
	return spans
}

// LogEntry is a line in the log of etcd or of the proxy.
type LogEntry struct {
	At        time.Time
	TS        string
	Msg, From string
}

// LogEntries returns the lines of the log that are JSON.
func (p *Process) LogEntries() (entries []LogEntry) {
	for line := range strings.Lines(p.Logs()) {
		var entry LogEntry
		err := json.Unmarshal([]byte(line), &entry)
		if entry.At, _ = time.Parse("2006-01-02T15:04:05.999999Z0700", entry.TS); err == nil {
			entries = append(entries, entry)
		}
	}
	return entries
}
