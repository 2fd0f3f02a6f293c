package proxy

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/proxy/wire"
)

// framing is how much a write may send beside what it stores without that counting
// as waste: its compares, and the keys of its other branch.
const framing = 1 << 10

// lateFailures are raised when a request is applied, so it has been through raft. And its
// caller had the right to it, which is not known of a request that etcd rejects on sight.
var lateFailures = []error{rpctypes.ErrGRPCLeaseNotFound, rpctypes.ErrGRPCKeyNotFound, rpctypes.ErrGRPCCompacted, rpctypes.ErrGRPCFutureRev}

// countWaste tells the enforcer what a call that ended with err sent through raft in vain.
func (c *call) countWaste(err error) {
	switch answered := len(c.reply.data) > 0; {
	case !c.op.Writes():
	case !c.sent:
		c.seats.Wasted(0)
	case answered:
		wasted := c.op.Size
		if stored := c.stored(); stored > 0 || c.withheld != [2]bool{} {
			wasted = max(wasted-stored-framing, 0)
		}
		c.seats.Wasted(wasted)
	case etcderr.Is(err, lateFailures...):
		c.seats.Wasted(c.op.Size)
	}
}

// stored returns the bytes of the keys and values that etcd's reply shows it has put.
func (c *call) stored() int64 {
	if c.op.Kind != enforce.Txn {
		return storedBy([]enforce.Op{c.op}, nil)
	}
	ran, branch := c.op.Then, 0
	if !wire.TxnReply(c.reply.prefix(wire.ReplyPrefix)).Succeeded {
		ran, branch = c.op.Else, 1
	}
	if c.withheld[branch] {
		return 0
	}
	var reply pb.TxnResponse
	for i := range ran {
		if ran[i].Kind == enforce.Txn {
			_ = c.reply.decode(&reply) // etcd has just encoded it
			break
		}
	}
	return storedBy(ran, reply.Responses)
}

// storedBy needs the responses only for nested Txns.
func storedBy(ran []enforce.Op, responses []*pb.ResponseOp) (bytes int64) {
	for i := range ran {
		switch op := &ran[i]; {
		case op.Kind == enforce.Put:
			bytes += op.Sent()
		case op.Kind != enforce.Txn || i >= len(responses):
		case responses[i].GetResponseTxn().GetSucceeded():
			bytes += storedBy(op.Then, responses[i].GetResponseTxn().GetResponses())
		default:
			bytes += storedBy(op.Else, responses[i].GetResponseTxn().GetResponses())
		}
	}
	return bytes
}
