package wire

// Outcome is what a reply says about its write.
type Outcome struct {
	Revision  int64 // of the top-level header; 0 if the reply has none
	Succeeded bool  // Then ran
}

// ReplyPrefix is how much of a reply holds its Outcome. etcd encodes fields in
// order, so the header and `succeeded` come before anything large.
const ReplyPrefix = 256

// Reply reads the reply to a Put, Lock or Proclaim, or its first ReplyPrefix bytes.
func Reply(msg []byte) Outcome {
	return Outcome{Revision: outcome(replyShape, msg).Revision, Succeeded: true}
}

// TxnReply reads a TxnResponse, or its first ReplyPrefix bytes.
func TxnReply(msg []byte) Outcome { return outcome(txnReplyShape, msg) }

func outcome(s *shape, msg []byte) (o Outcome) {
	f := fields{shape: s, rest: msg}
	for f.next() {
		if f.number == 2 {
			o.Succeeded = f.varint != 0
			continue
		}
		header := fields{shape: headerShape, rest: f.bytes}
		for header.next() {
			o.Revision = int64(header.varint)
		}
	}
	return o
}
