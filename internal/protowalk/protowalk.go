// Package protowalk reads chosen fields of a protobuf message that etcd or
// kube-apiserver wrote, without copying or allocating. It is lenient: it knows
// no schema. What a client wrote needs the strict reader in proxy/wire.
package protowalk

import (
	"errors"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

var errMalformed = errors.New("malformed protobuf message")

// Field is one field of a message.
type Field struct {
	Number protowire.Number
	Varint uint64 // 0 unless the field is a varint
	Bytes  []byte // aliases the message; nil unless the field is length-delimited
}

// Fields yields the fields of message in order. At a malformed one it sets *err
// and stops. It never clears *err, so the walks of nested messages can share one.
func Fields(message []byte, err *error) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for rest := message; len(rest) > 0; {
			var f Field
			n := f.read(rest)
			if n < 0 {
				*err = errMalformed
			}
			if n < 0 || !yield(f) {
				return
			}
			rest = rest[n:]
		}
	}
}

// read returns the length of the first field, or a negative number.
func (f *Field) read(message []byte) int {
	number, kind, tag := protowire.ConsumeTag(message)
	// Neither program writes groups, and skipping one recurses.
	if tag < 0 || kind == protowire.StartGroupType {
		return -1
	}
	var n int
	switch f.Number = number; kind {
	case protowire.VarintType:
		f.Varint, n = protowire.ConsumeVarint(message[tag:])
	case protowire.BytesType:
		f.Bytes, n = protowire.ConsumeBytes(message[tag:])
	default:
		n = protowire.ConsumeFieldValue(number, kind, message[tag:])
	}
	if n < 0 {
		return n
	}
	return tag + n
}
