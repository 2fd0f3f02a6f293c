package wire

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

const testDepth = 8

var sameRequest = cmp.Options{cmpopts.EquateEmpty(), cmpopts.EquateComparable(enforce.Op{}.From)}

func sub(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), bytes.Join(parts, nil))
}

func text(number protowire.Number, s string) []byte { return sub(number, []byte(s)) }

func varint(number protowire.Number, v uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), v)
}

func join(parts ...[]byte) []byte { return bytes.Join(parts, nil) }

func nest(depth int) []byte {
	msg := sub(2, sub(2, text(1, "k")))
	for range depth - 1 {
		msg = sub(2, sub(4, msg))
	}
	return msg
}

func parseTxn(msg []byte) (enforce.Op, error) { return Txn(msg, testDepth) }

// update is the Txn that kube-apiserver sends.
func update(key, value string) []byte {
	return join(
		sub(1, varint(2, uint64(pb.Compare_MOD)), text(3, key), varint(6, 7)),
		sub(2, sub(2, text(1, key), text(2, value))),
		sub(3, sub(1, text(1, key))),
	)
}

var refused = []struct {
	name  string
	parse func([]byte) (enforce.Op, error)
	msg   []byte
	want  string
}{
	{"put sent twice in one op", parseTxn, sub(2, sub(2, text(1, "a"), text(2, "big")), sub(2, text(1, "b"))), "more than one request"},
	{"range then put in one op", parseTxn, sub(2, sub(1, text(1, "a")), sub(2, text(1, "b"))), "more than one request"},
	{"field 2^32+2", Put, join(text(1, "k"), protowire.AppendVarint(nil, (1<<32+2)<<3|2), []byte{1, 'v'}), "invalid field number"},
	{"field 2^29", Put, join(text(1, "k"), protowire.AppendVarint(nil, 1<<29<<3), []byte{1}), "invalid field number"},
	{"field 0", Put, []byte{0, 0}, "invalid field number"},
	{"value as a varint", Put, join(text(1, "k"), varint(2, 1)), "wrong wire type"},
	{"ignore_value as bytes", Put, join(text(1, "k"), text(5, "\x01")), "wrong wire type"},
	{"wrong type in a range", parseTxn, sub(3, sub(1, text(1, "k"), text(7, ""))), "wrong wire type"},
	{"wrong type in a compare", parseTxn, sub(1, varint(64, 1)), "wrong wire type"},
	{"group", Put, join(protowire.AppendTag(nil, 9, protowire.StartGroupType), protowire.AppendTag(nil, 9, protowire.EndGroupType)), "unsupported wire type"},
	{"cut short", Put, text(1, "key")[:3], "cut short"},
	{"overflowing varint", Lock, join([]byte{2 << 3}, bytes.Repeat([]byte{0xff}, 9), []byte{2}), "overflowing"},
	{"leader sent twice", Proclaim, join(sub(1, text(2, "a")), sub(1, varint(3, 1))), "leader twice"},
	{"too deep", parseTxn, nest(testDepth + 1), "max_txn_depth"},
	{"too many operations", parseTxn, bytes.Repeat(sub(2), enforce.MaxOps+1), "compares and operations"},
}

func TestRefusesAmbiguousEncodings(t *testing.T) {
	for _, c := range refused {
		if _, err := c.parse(c.msg); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", c.name, err, c.want)
		}
	}
}

var accepted = []struct {
	reader string
	msg    []byte
}{
	{"Txn", update("k", "v")},
	{"Txn", nest(testDepth)},
	{"Txn", join(sub(3, sub(3, text(1, "a"), text(2, "\x00"))), sub(2), text(99, "unknown"))},
	{"Txn", sub(1, varint(2, 2), text(3, "k"), varint(6, 7), varint(4, 1))},
	{"Txn", sub(1, varint(2, 1<<32+2), text(3, "k"), varint(6, 7))},
	{"Txn", sub(1, varint(2, 2), text(3, "k"), varint(6, 7), text(64, "l"))},
	{"Put", join(text(1, "a"), text(2, "long"), text(1, "b"), text(2, "v"), varint(5, 1<<40), varint(65, 1))},
	{"Put", join(text(1, "a"), protowire.AppendFixed32(protowire.AppendTag(nil, 7, protowire.Fixed32Type), 1))},
	{"Put", join(text(1, "a"), varint(3, 1<<63))},
	{"Put", join(text(1, "a"), varint(3, 7), varint(3, 0), varint(6, 1))},
	{"Txn", join(sub(2, sub(3, text(1, "a"), varint(3, 1))), sub(1, text(3, "k"), text(64, "l")), sub(3, sub(1, text(1, "b"), varint(9, 1))))},
	{"Put", join(text(1, "a"), varint(4, 1))},
	{"Range", join(text(1, "a"), text(2, "b"), varint(3, 10), varint(8, 1))},
	{"Range", join(text(1, "a"), varint(3, 10), varint(8, 1), varint(6, 4), varint(6, 0))},
	{"Range", join(text(1, "a"), varint(3, 10), varint(8, 1), varint(6, 1<<32+4))},
	{"Lock", join(text(1, "name"), varint(2, 0xabc), text(3, "not a value"))},
	{"Lock", join(text(1, "name"), varint(2, 1<<63))},
	{"Campaign", join(text(1, "name"), text(3, "value"))},
	{"Proclaim", join(sub(1, text(1, "name"), text(2, "key"), varint(3, 2)), text(2, "value"))},
	{"Proclaim", text(2, "value")},
}

// readers pairs each parser with etcd's own decoder.
var readers = map[string]struct {
	parse  func([]byte) (enforce.Op, error)
	oracle func([]byte) (enforce.Op, error)
}{
	"Put":    {Put, decoded(modelPut)},
	"Delete": {Delete, decoded(modelDelete)},
	"Range":  {Range, decoded(modelRange)},
	"Txn": {parseTxn, decoded(func(t *pb.TxnRequest) enforce.Op {
		txn := modelTxn(t)
		for _, c := range t.Compare {
			if c.Target == pb.Compare_MOD && c.Result == pb.Compare_EQUAL && len(c.RangeEnd) == 0 {
				txn.Guards = append(txn.Guards, enforce.Guard{Key: c.Key, ModRevision: c.GetModRevision()})
			}
		}
		if len(t.Compare) == 0 {
			txn.Else = nil
		}
		return txn
	})},
	"Lock": {Lock, decoded(func(r *v3lockpb.LockRequest) enforce.Op {
		return modelWaiter(r.Name, r.Lease, nil)
	})},
	"Campaign": {Campaign, decoded(func(r *v3electionpb.CampaignRequest) enforce.Op {
		return modelWaiter(r.Name, r.Lease, r.Value)
	})},
	"Proclaim": {Proclaim, decoded(func(r *v3electionpb.ProclaimRequest) enforce.Op {
		if r.Leader == nil {
			return enforce.Op{Kind: enforce.Txn}
		}
		return enforce.Op{Kind: enforce.Put, Key: r.Leader.Key, Value: r.Value, Leased: true}
	})},
}

func decoded[T any, P interface {
	*T
	proto.Message
}](model func(P) enforce.Op) func([]byte) (enforce.Op, error) {
	return func(msg []byte) (enforce.Op, error) {
		request := P(new(T))
		if err := proto.Unmarshal(msg, request); err != nil {
			return enforce.Op{}, err
		}
		return model(request), nil
	}
}

func modelPut(r *pb.PutRequest) enforce.Op {
	return enforce.Op{Kind: enforce.Put, Key: r.Key, Value: r.Value, KeepValue: r.IgnoreValue, Leased: r.Lease != 0, Returns: r.PrevKv || r.IgnoreValue}
}

func modelDelete(r *pb.DeleteRangeRequest) enforce.Op {
	return enforce.Op{Kind: enforce.Delete, Key: r.Key, End: r.RangeEnd, Returns: r.PrevKv}
}

func modelRange(r *pb.RangeRequest) enforce.Op {
	op := enforce.Op{Kind: enforce.Range, Key: r.Key, End: r.RangeEnd, Returns: !r.CountOnly, KeysOnly: r.KeysOnly && r.SortTarget != pb.RangeRequest_VALUE}
	op.Revision = r.Revision
	if r.SortOrder == 0 && r.SortTarget == 0 && r.MinModRevision|r.MaxModRevision|r.MinCreateRevision|r.MaxCreateRevision == 0 {
		op.Limit = r.Limit
	}
	return op
}

func modelWaiter(name []byte, lease int64, value []byte) enforce.Op {
	op := enforce.Op{Kind: enforce.Put, Key: fmt.Appendf(nil, "%s/%x", name, lease), Value: value, Leased: true, Blocking: true}
	if lease == 0 {
		op.Key, op.AnySuffix = fmt.Appendf(nil, "%s/", name), true
	}
	return op
}

func modelTxn(t *pb.TxnRequest) enforce.Op {
	txn := enforce.Op{Kind: enforce.Txn, Then: modelOps(t.Success), Else: modelOps(t.Failure)}
	for _, c := range t.Compare {
		if len(c.RangeEnd) > 0 {
			txn.Then = append(txn.Then, enforce.Op{Kind: enforce.Range, Key: c.Key, End: c.RangeEnd, Returns: true})
		}
	}
	return txn
}

func modelOps(requests []*pb.RequestOp) (ops []enforce.Op) {
	for _, request := range requests {
		switch r := request.Request.(type) {
		case *pb.RequestOp_RequestPut:
			ops = append(ops, modelPut(r.RequestPut))
		case *pb.RequestOp_RequestDeleteRange:
			ops = append(ops, modelDelete(r.RequestDeleteRange))
		case *pb.RequestOp_RequestRange:
			ops = append(ops, modelRange(r.RequestRange))
		case *pb.RequestOp_RequestTxn:
			ops = append(ops, modelTxn(r.RequestTxn))
		}
	}
	return ops
}

func TestAcceptsWhatAllVersionsReadAlike(t *testing.T) {
	for _, c := range accepted {
		if _, err := readers[c.reader].parse(c.msg); err != nil {
			t.Errorf("%s %q: %v", c.reader, c.msg, err)
		}
	}
}

// Whatever a parser accepts, etcd's decoder reads as the same request.
func FuzzAgainstEtcdsDecoder(f *testing.F) {
	for _, c := range accepted {
		f.Add(c.msg)
	}
	for _, c := range refused {
		f.Add(c.msg[:min(len(c.msg), 100)])
	}
	f.Fuzz(func(t *testing.T, msg []byte) {
		original := bytes.Clone(msg)
		for name, reader := range readers {
			got, err := reader.parse(msg)
			if !bytes.Equal(msg, original) {
				t.Fatalf("%s changed the message", name)
			}
			if err != nil {
				continue
			}
			want, err := reader.oracle(msg)
			if err != nil {
				t.Fatalf("%s accepted what etcd cannot read: %v", name, err)
			}
			if diff := cmp.Diff(want, got, sameRequest); diff != "" {
				t.Fatalf("%s (-etcd +ours):\n%s", name, diff)
			}
		}
	})
}

func TestAnAmbiguousReadIsStillReadAsEtcdWill(t *testing.T) {
	group := join(protowire.AppendTag(nil, 20, protowire.StartGroupType), text(1, "decoy"), protowire.AppendTag(nil, 20, protowire.EndGroupType))
	for _, odd := range [][]byte{group, varint(1, 7), protowire.AppendFixed32(protowire.AppendTag(nil, 3, protowire.Fixed32Type), 1)} {
		for _, name := range []string{"Range", "Delete"} {
			msg := join(odd, text(1, "key"), odd, text(2, "end"))
			want, err := readers[name].oracle(msg)
			if err != nil {
				t.Fatal(err)
			}
			if got, err := readers[name].parse(msg); err == nil || !cmp.Equal(want, got, sameRequest) {
				t.Errorf("%s %q is read as %+v, %v; want %+v and an error", name, msg, got, err, want)
			}
		}
	}
}

func TestANestedPutBelongsToItsOutermostBranch(t *testing.T) {
	const then, otherwise = 2, 3
	for i, outer := range []protowire.Number{then, otherwise} {
		for _, inner := range []protowire.Number{then, otherwise} {
			op, err := parseTxn(join(sub(1, text(3, "k")), sub(outer, sub(4, sub(inner, sub(2, text(1, "k")))))))
			if want := [2]bool{i == 0, i == 1}; err != nil || op.Puts() != want {
				t.Errorf("a put in field %d of field %d: got %v, %v; want %v", inner, outer, op.Puts(), err, want)
			}
		}
	}
}

func TestASortedRangeIsWeighedWhole(t *testing.T) {
	for _, c := range []struct {
		request  *pb.RangeRequest
		limit    int64
		keysOnly bool
	}{
		{&pb.RangeRequest{Limit: 1, KeysOnly: true}, 1, true},
		{&pb.RangeRequest{Limit: 1, KeysOnly: true, SortOrder: pb.RangeRequest_ASCEND}, 0, true},
		{&pb.RangeRequest{Limit: 1, MinModRevision: 5}, 0, false},
		{&pb.RangeRequest{Limit: 1, KeysOnly: true, SortTarget: pb.RangeRequest_VALUE}, 0, false},
	} {
		msg, err := proto.Marshal(c.request)
		if err != nil {
			t.Fatal(err)
		}
		if a, err := Range(msg); err != nil || a.Limit != c.limit || a.KeysOnly != c.keysOnly {
			t.Errorf("%v is read as %+v (%v)", c.request, a, err)
		}
	}
}

func TestOutcomeIsInTheReplyPrefix(t *testing.T) {
	const most = 1<<63 - 1
	for _, succeeded := range []bool{true, false} {
		reply := &pb.TxnResponse{Header: &pb.ResponseHeader{ClusterId: most, MemberId: most, Revision: most - 1, RaftTerm: most}, Succeeded: succeeded}
		for range 100 {
			nested := &pb.TxnResponse{Header: &pb.ResponseHeader{Revision: 1}, Succeeded: !succeeded}
			reply.Responses = append(reply.Responses, &pb.ResponseOp{Response: &pb.ResponseOp_ResponseTxn{ResponseTxn: nested}})
		}
		msg, err := proto.Marshal(reply)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := TxnReply(msg[:ReplyPrefix]), (Outcome{most - 1, succeeded}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	withPrevious := join(sub(1, varint(3, 9)), text(2, strings.Repeat("v", 1000)))
	if got, want := Reply(withPrevious[:ReplyPrefix]), (Outcome{9, true}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func BenchmarkParseKubernetesUpdate(b *testing.B) {
	msg := update("/registry/pods/team-a/web", strings.Repeat("v", 4096))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Txn(msg, testDepth); err != nil {
			b.Fatal(err)
		}
	}
}
