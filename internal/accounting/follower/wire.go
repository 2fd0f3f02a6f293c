package follower

import (
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/protowalk"
)

// A buffer that one huge reply has grown past these sizes is let go.
const (
	maxKeptBytes   = 4 << 20
	maxKeptChanges = 4096
)

// callOptions go on every call. Not waiting for a connection is what lets the
// enforcer learn at once that etcd is down.
func callOptions(maxBytes int) []grpc.CallOption {
	return []grpc.CallOption{grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(maxBytes), grpc.WaitForReady(false)}
}

// replyKind names the protobuf message that a reply is read from.
type replyKind uint8

const (
	rangeResponse replyKind = iota
	rangeStreamResponse
	watchResponse
)

// reply is what accounting needs from one of etcd's messages: no values. It
// can be reused, and its changes are valid until then.
type reply struct {
	kind replyKind
	summary
	changes   []accounting.Change
	malformed error

	keys   []byte // backs the keys of changes
	joined []byte // a field that arrived in several frames
}

// summary holds the fields of a reply other than its keys.
type summary struct {
	clusterID uint64
	revision  int64

	more  bool
	count int64

	created, canceled bool
	compactRevision   int64
	cancelReason      string
}

// trim lets go of the buffers of a wide reply.
func (r *reply) trim() {
	if cap(r.keys) > maxKeptBytes || cap(r.changes) > maxKeptChanges {
		r.keys, r.changes = nil, nil
	}
}

// codec reads a reply straight from gRPC's receive buffers.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	message, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("cannot encode %T", v)
	}
	b, err := proto.Marshal(message)
	return mem.BufferSlice{mem.SliceBuffer(b)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	r, ok := v.(*reply)
	if !ok {
		return fmt.Errorf("cannot decode into %T", v)
	}
	return r.decode(data)
}

// decode reads each field as soon as its frames are joined, so that a large
// reply of the watch is never held twice.
func (r *reply) decode(frames mem.BufferSlice) error {
	r.summary, r.keys, r.changes, r.malformed = summary{}, r.keys[:0], r.changes[:0], nil
	if len(frames) == 1 {
		return r.decodeFields(frames[0].ReadOnlyData())
	}
	joined := r.joined[:0]
	if r.kind == rangeStreamResponse { // which is all one field
		joined = slices.Grow(joined, frames.Len())
	}
	for _, frame := range frames {
		joined = append(joined, frame.ReadOnlyData()...)
		if whole := wholeFields(joined); whole > 0 {
			if err := r.decodeFields(joined[:whole]); err != nil {
				return err
			}
			joined = joined[:copy(joined, joined[whole:])]
		}
	}
	if cap(joined) <= maxKeptBytes {
		r.joined = joined
	}
	return r.decodeFields(joined)
}

// wholeFields returns the length of the complete fields that b begins with.
func wholeFields(b []byte) (length int) {
	for {
		_, _, n := protowire.ConsumeField(b[length:])
		if n < 0 {
			return length
		}
		length += n
	}
}

func (r *reply) decodeFields(message []byte) error {
	switch r.kind {
	case rangeResponse:
		r.decodeRange(message)
	case rangeStreamResponse:
		for f := range protowalk.Fields(message, &r.malformed) {
			if f.Number == 1 {
				r.decodeRange(f.Bytes)
			}
		}
	case watchResponse:
		r.decodeWatch(message)
	}
	if r.malformed != nil {
		return fmt.Errorf("etcd's reply: %w", r.malformed)
	}
	return nil
}

func (r *reply) decodeRange(message []byte) {
	for f := range protowalk.Fields(message, &r.malformed) {
		switch f.Number {
		case 1:
			r.decodeHeader(f.Bytes)
		case 2:
			r.changes = append(r.changes, r.decodeKeyValue(f.Bytes))
		case 3:
			r.more = f.Varint != 0
		case 4:
			r.count = int64(f.Varint)
		}
	}
}

func (r *reply) decodeWatch(message []byte) {
	for f := range protowalk.Fields(message, &r.malformed) {
		switch f.Number {
		case 1:
			r.decodeHeader(f.Bytes)
		case 3:
			r.created = f.Varint != 0
		case 4:
			r.canceled = f.Varint != 0
		case 5:
			r.compactRevision = int64(f.Varint)
		case 6:
			r.cancelReason = string(f.Bytes)
		case 11:
			r.changes = append(r.changes, r.decodeEvent(f.Bytes))
		}
	}
}

func (r *reply) decodeHeader(message []byte) {
	for f := range protowalk.Fields(message, &r.malformed) {
		switch f.Number {
		case 1:
			r.clusterID = f.Varint
		case 3:
			r.revision = int64(f.Varint)
		}
	}
}

func (r *reply) decodeEvent(message []byte) accounting.Change {
	var change accounting.Change
	var deleted bool
	for f := range protowalk.Fields(message, &r.malformed) {
		switch f.Number {
		case 1:
			deleted = f.Varint == 1
		case 2:
			if change = r.decodeKeyValue(f.Bytes); change.Object {
				r.readManager(&change, f.Bytes)
			}
		}
	}
	if deleted {
		change.Deleted, change.Entry = true, accounting.Entry{ModRevision: change.ModRevision}
	}
	return change
}

func (r *reply) decodeKeyValue(message []byte) accounting.Change {
	var key, value []byte
	var modRevision int64
	var leased bool
	for f := range protowalk.Fields(message, &r.malformed) {
		switch f.Number {
		case 1:
			key = f.Bytes
		case 3:
			modRevision = int64(f.Varint)
		case 5:
			value = f.Bytes
		case 6:
			leased = f.Varint != 0
		}
	}
	start := len(r.keys)
	r.keys = append(r.keys, key...)
	return accounting.Change{
		Key: r.keys[start:len(r.keys):len(r.keys)], Entry: accounting.NewEntry(key, value, modRevision),
		Leased: leased, Object: keyspace.IsObject(value),
	}
}
