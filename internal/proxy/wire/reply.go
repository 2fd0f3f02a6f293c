package wire

import "github.com/quotaproxy/quotaproxy/internal/protowalk"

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
	return Outcome{Revision: TxnReply(msg).Revision, Succeeded: true}
}

// WatchNews is what a WatchResponse says about its watch.
type WatchNews struct {
	ID                int64
	Created, Canceled bool
}

// WatchReply reads a WatchResponse, or its first ReplyPrefix bytes.
func WatchReply(msg []byte) (news WatchNews) {
	const id, created, canceled = 2, 3, 4 // field numbers
	var cutShort error                    // expected of a prefix
	for f := range protowalk.Fields(msg, &cutShort) {
		switch f.Number {
		case id:
			news.ID = int64(f.Varint)
		case created:
			news.Created = f.Varint != 0
		case canceled:
			news.Canceled = f.Varint != 0
		}
	}
	return news
}

// TxnReply reads a TxnResponse, or its first ReplyPrefix bytes.
func TxnReply(msg []byte) (o Outcome) {
	const header, succeeded, revision = 1, 2, 3 // field numbers
	var cutShort error                          // expected of a prefix
	for f := range protowalk.Fields(msg, &cutShort) {
		switch f.Number {
		case header:
			for f := range protowalk.Fields(f.Bytes, &cutShort) {
				if f.Number == revision {
					o.Revision = int64(f.Varint)
				}
			}
		case succeeded:
			o.Succeeded = f.Varint != 0
		}
	}
	return o
}
