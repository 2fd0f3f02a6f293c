package keyspace

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quotaproxy/quotaproxy/internal/protowalk"
)

// How kube-apiserver's values begin.
const (
	protobufMagic  = "k8s\x00"
	encryptedMagic = "k8s:enc:"
	cborMagic      = "\xd9\xd9\xf7"
)

// Value is what the reserve needs to know about a stored value.
type Value struct {
	Terminating bool // metadata.deletionTimestamp is set
	Encrypted   bool // encrypted at rest by kube-apiserver, so only its size is known
	Leased      bool // the put names a lease, which Inspect cannot see
	Object      bool // what IsObject says; Inspect leaves it unset
}

// Inspect reads a value as kube-apiserver stores it: protobuf, JSON or CBOR.
// Anything else, or anything cut short, is opaque: the zero Value. It follows
// the value's structure, so tenant data cannot pose as metadata, and it stops
// after the metadata unless the object is terminating. It does not allocate.
func Inspect(value []byte) Value {
	switch {
	case bytes.HasPrefix(value, []byte(protobufMagic)):
		return Value{Terminating: terminatingProtobuf(value[4:])}
	case bytes.HasPrefix(value, []byte(encryptedMagic)):
		return Value{Encrypted: true}
	case bytes.HasPrefix(value, []byte("{")):
		return Value{Terminating: terminatingJSON(value)}
	case bytes.HasPrefix(value, []byte(cborMagic)):
		return Value{Terminating: terminatingCBOR(value[3:])}
	}
	return Value{}
}

func terminatingProtobuf(message []byte) bool {
	var malformed error
	// runtime.Unknown.raw, the object's metadata, ObjectMeta.deletionTimestamp.
	for _, number := range [...]protowire.Number{2, 1, 9} {
		var inner []byte
		for f := range protowalk.Fields(message, &malformed) {
			if f.Number == number && f.Bytes != nil {
				inner = f.Bytes
			}
		}
		message = inner
	}
	return message != nil && malformed == nil
}
