package proxy

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	wasteBytes = 100_000
	wasteRate  = 3*wasteBytes + wasteBytes/2 // an hour
)

func startWithRate(t *testing.T) *rig {
	r := start(t)
	r.limit(keyspace.Settings{MaxBytes: new(int64(1 << 30)), Rate: &keyspace.Rate{Bytes: wasteRate, Per: time.Hour}})
	return r
}

func TestWritesThatStoreNothingSpendTheRate(t *testing.T) {
	t.Parallel()
	r := startWithRate(t)
	value := make([]byte, wasteBytes)
	losing := func(key string) *pb.TxnRequest {
		return &pb.TxnRequest{Compare: modIs(key, 1), Success: ops(putOf(key, value))}
	}
	for tenant, waste := range map[string]func(key string){
		"cas":    func(key string) { must(r.kv.Txn(r.ctx, losing(key)))(t) },
		"nested": func(key string) { must(r.kv.Txn(r.ctx, &pb.TxnRequest{Success: ops(nestedOf(losing(key)))}))(t) },
		"delete": func(key string) {
			must(r.kv.DeleteRange(r.ctx, &pb.DeleteRangeRequest{Key: append([]byte(key), value...)}))(t)
		},
		"padding": func(key string) {
			padded := []*pb.Compare{{Key: []byte(key), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: value}}}
			must(r.kv.Txn(r.ctx, &pb.TxnRequest{Compare: padded, Failure: ops(putOf(key, nil))}))(t)
		},
		"lease": func(key string) {
			wantStatus(t, "a put", errOf(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte(key), Value: value, Lease: 7})), codes.NotFound, "lease")
		},
	} {
		key, group := "/t/"+tenant+"/k", "t/"+tenant
		must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte(key)}))(t)
		for range 3 {
			waste(key)
		}
		wantRefusal(t, "a put after "+tenant, errOf(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte(key), Value: value})), group)
		if sent := r.load(group).SentBytes; sent/wasteBytes != 3 {
			t.Errorf("%s: the load has %d bytes sent", tenant, sent)
		}
		must(r.kv.DeleteRange(r.ctx, &pb.DeleteRangeRequest{Key: []byte(key)}))(t)
	}

	// Its compare still fails as on etcd, but the value no longer goes there.
	for range 20 {
		if must(r.kv.Txn(r.ctx, losing("/t/cas/k")))(t).Succeeded {
			t.Fatal("a compare held")
		}
	}
	if sent := r.load("t/cas").SentBytes; sent/wasteBytes != 3 {
		t.Errorf("%d bytes were sent in all", sent)
	}
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/cas/k"), Value: value[:wasteBytes*49/100]}))(t)
}

func TestWhatIsStoredOrRejectedOnSightIsNoWaste(t *testing.T) {
	t.Parallel()
	r := startWithRate(t)
	value := make([]byte, wasteBytes)
	for i := range 3 {
		put := ops(putOf(fmt.Sprint("/t/a/", i), value))
		must(r.kv.Txn(r.ctx, &pb.TxnRequest{Success: ops(getOf("k"), nestedOf(&pb.TxnRequest{Compare: modIs("k", 1), Failure: put}))}))(t)
	}
	small := putOf("/t/a/k", value[:5000])
	for range 20 { // anyone may send this
		wantStatus(t, "a key twice", errOf(r.kv.Txn(r.ctx, &pb.TxnRequest{Success: ops(small, small)})), codes.InvalidArgument, "duplicate key")
	}
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/k"), Value: value[:wasteBytes*49/100]}))(t)
	for i := range 3 { // with the rate used up
		must(r.kv.Put(r.ctx, &pb.PutRequest{Key: fmt.Append(nil, "/t/a/", i), Value: value[1:]}))(t)
	}
	if load := r.load("t/a"); load.Waits != 0 {
		t.Errorf("large shrinks had to wait: %+v", load)
	}
}

func TestAHugeDeleteWaitsAndIsNeverRefused(t *testing.T) {
	t.Parallel() // it waits out the longest gap
	r := startWithRate(t)
	remove := func(ctx context.Context, key string) error {
		return errOf(r.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(key)}))
	}
	must(r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte("/t/a/k")}))(t)
	huge, began := strings.Repeat("x", wasteRate), time.Now()
	for _, key := range []string{"/t/a/" + huge, "/t/a/k", "/t/b/" + huge, "/t/a/" + huge} {
		if err := remove(r.ctx, key); err != nil {
			t.Fatal(err)
		}
	}
	if took, load := time.Since(began), r.load("t/a"); took < 5*time.Second || load.Waits > 1 || load.Waits == 1 && load.Queues[activity.WriteRate].Waited == 0 {
		t.Errorf("they took %s, with %+v", took, load)
	}
}
