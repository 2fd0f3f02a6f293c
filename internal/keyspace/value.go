package keyspace

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
)

// Value is what the reserve needs to know about a stored value.
type Value struct {
	Terminating bool // metadata.deletionTimestamp is set
	Encrypted   bool // encrypted at rest by kube-apiserver, so only its size is known
}

// Inspect reads a value as kube-apiserver stores it: protobuf, JSON or CBOR.
// Anything else, or anything cut short, is opaque: the zero Value. It follows
// the value's structure, so tenant data cannot pose as metadata, and it stops
// after the metadata unless the object is terminating. It does not allocate.
func Inspect(value []byte) Value {
	switch {
	case bytes.HasPrefix(value, []byte("k8s\x00")):
		return Value{Terminating: terminatingProtobuf(value[4:])}
	case bytes.HasPrefix(value, []byte("k8s:enc:")):
		return Value{Encrypted: true}
	case bytes.HasPrefix(value, []byte("{")):
		return Value{Terminating: terminatingJSON(value)}
	case bytes.HasPrefix(value, []byte("\xd9\xd9\xf7")):
		return Value{Terminating: terminatingCBOR(value[3:])}
	}
	return Value{}
}

func terminatingProtobuf(message []byte) bool {
	// runtime.Unknown.raw, the object's metadata, ObjectMeta.deletionTimestamp.
	for _, number := range [...]protowire.Number{2, 1, 9} {
		var ok bool
		if message, ok = protobufField(message, number); !ok {
			return false
		}
	}
	return true
}

// protobufField finds a length-delimited field in a well-formed message.
func protobufField(message []byte, want protowire.Number) (field []byte, found bool) {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeTag(message)
		// Kubernetes writes no groups, and skipping one recurses.
		if n < 0 || kind == protowire.StartGroupType {
			return nil, false
		}
		message = message[n:]
		if number == want && kind == protowire.BytesType {
			field, n = protowire.ConsumeBytes(message)
			found = true
		} else {
			n = protowire.ConsumeFieldValue(number, kind, message)
		}
		if n < 0 {
			return nil, false
		}
		message = message[n:]
	}
	return field, found
}
