package proxy

import (
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestCompactionsAreCountedAndLogged(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	r := start(t, func(s *setup) { s.Log = zap.New(core) })
	r.fill("/t/a/1")
	r.fill("/t/b/1")
	must(r.kv.Compact(r.ctx, &pb.CompactionRequest{Revision: 2}))(t)
	if _, err := r.kv.Compact(r.ctx, &pb.CompactionRequest{Revision: 2}); err == nil {
		t.Fatal("etcd compacted twice to one revision")
	}
	reply, err := http.Post(r.url+"/v3/kv/compaction", "application/json", strings.NewReader(`{"revision": 3}`))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()

	lines := logs.FilterMessage("a client compacted etcd").All()
	if counted := testutil.ToFloat64(r.metrics.compactions); counted != 2 || len(lines) != 2 {
		t.Fatalf("counted %v and logged %v, want 2", counted, lines)
	}
	for i, line := range lines {
		fields := line.ContextMap()
		if address := fields["address"].(string); fields["revision"] != int64(2+i) || !strings.HasPrefix(address, "127.0.0.1:") || address == r.addr {
			t.Errorf("logged %v", fields)
		}
	}
}
