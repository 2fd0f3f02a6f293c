package proxy

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"google.golang.org/grpc/codes"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestAWriteThatHasNotLeftEndsWithItsClient(t *testing.T) {
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	link.Freeze() // before the first connection
	r := startOn(t, etcd, func(s *setup) { s.forward.Endpoints = []string{link.URL} })
	ctx, leave := context.WithCancel(r.ctx)
	go func() { _, _ = r.kv.Put(ctx, &pb.PutRequest{Key: []byte("/t/a/late"), Value: tooBig[9:]}) }()
	r.awaitReservations(1)
	leave()
	r.awaitMetric("quotaproxy_requests_total", 1, "Put", "Canceled")
	link.Resume()
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/next"), Value: tooBig[9:]}))(t)
	r.awaitKeys("/t/a/late", 0)
}

func TestAWriteTurnedDownForSpaceKeepsNoRoom(t *testing.T) {
	r := start(t)
	alarm := func(action pb.AlarmRequest_AlarmAction) {
		must(pb.NewMaintenanceClient(r.conn).Alarm(r.ctx, &pb.AlarmRequest{Action: action, Alarm: pb.AlarmType_NOSPACE, MemberID: 1}))(t)
	}
	lease := int64(must(r.etcd.Client.Grant(r.ctx, 600))(t).ID)
	most := tooBig[100:]
	alarm(pb.AlarmRequest_ACTIVATE)
	// Each needs the room of the one before, and would give up on it before a grace period ended.
	for range 2 {
		wantStatus(t, "a put", errOf(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/put"), Value: most})), codes.ResourceExhausted, "database space exceeded")
		wantStatus(t, "a Txn", errOf(r.kv.Txn(r.ctx, &pb.TxnRequest{Success: ops(putOf("/t/a/txn", most))})), codes.ResourceExhausted, "database space exceeded")
		wantStatus(t, "a campaign", errOf(v3electionpb.NewElectionClient(r.conn).Campaign(r.ctx,
			&v3electionpb.CampaignRequest{Name: []byte("/t/a/e"), Lease: lease, Value: most})), codes.Unknown, "database space exceeded")
	}
	alarm(pb.AlarmRequest_DEACTIVATE)
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/k"), Value: most}))(t)
}

func TestJSONErrorsOfTheProxyCarryError(t *testing.T) {
	r := start(t, func(s *setup) { s.Limits.MaxRequestBytes = 4096 })
	put := func(key string, size int) string {
		return fmt.Sprintf(`{"key":%q,"value":%q}`, base64.StdEncoding.EncodeToString([]byte(key)), strings.Repeat("A", size))
	}
	for want, request := range map[string]string{
		"quotaproxy: quota exceeded":        put("/t/a/k", 2*quota),
		"quotaproxy: keys under":            put("/quotaproxy/k", 4),
		"quotaproxy: request not forwarded": put("k", 60000),
	} {
		reply := fetch(t, http.DefaultClient, "POST", r.url+"/v3/kv/put", request)
		var body struct {
			Error, Message string
			Code           int
			Details        []json.RawMessage
		}
		if err := json.Unmarshal([]byte(reply.Body), &body); err != nil || !strings.HasPrefix(body.Error, want) || body.Message != body.Error || body.Code == 0 {
			t.Errorf("got %s (%v), want %q as both error and message", reply.Body, err, want)
		}
		if refused := reply.Code == http.StatusTooManyRequests; refused != (len(body.Details) == 1) {
			t.Errorf("got %+v, want a detail with a refusal and only then", reply)
		}
	}
}
