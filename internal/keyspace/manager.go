package keyspace

import (
	"bytes"

	"github.com/buger/jsonparser"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quotaproxy/quotaproxy/internal/protowalk"
)

// maxManager is the longest name that kube-apiserver accepts for a field manager.
const maxManager = 128

// Manager returns the field manager that last changed a Kubernetes object in protobuf
// or JSON, or nil. That is the entry of metadata.managedFields with the latest time,
// wherever it stands. A write that only removes fields leaves the one before. The
// result may alias value.
func Manager(value []byte) (name []byte) {
	if message, found := bytes.CutPrefix(value, []byte(protobufMagic)); found {
		name = managerOfProtobuf(message)
	} else if bytes.HasPrefix(value, []byte("{")) {
		name = managerOfJSON(value)
	}
	return name[:min(len(name), maxManager)]
}

func managerOfProtobuf(message []byte) (name []byte) {
	const raw, metadata, managedFields, manager, time, seconds = 2, 1, 17, 1, 4, 1 // field numbers
	var malformed error
	field := func(message []byte, number protowire.Number) protowalk.Field {
		for f := range protowalk.Fields(message, &malformed) {
			if f.Number == number {
				return f
			}
		}
		return protowalk.Field{}
	}
	var latest uint64
	for entry := range protowalk.Fields(field(field(message, raw).Bytes, metadata).Bytes, &malformed) {
		if entry.Number != managedFields {
			continue
		}
		if at := field(field(entry.Bytes, time).Bytes, seconds).Varint; at >= latest {
			name, latest = field(entry.Bytes, manager).Bytes, at
		}
	}
	return name
}

func managerOfJSON(value []byte) (name []byte) {
	var latest []byte // in UTC, so that times sort as text
	_, _ = jsonparser.ArrayEach(value, func(entry []byte, _ jsonparser.ValueType, _ int, _ error) {
		at, _, _, _ := jsonparser.Get(entry, "time")
		if manager, kind, _, _ := jsonparser.Get(entry, "manager"); kind == jsonparser.String && bytes.Compare(at, latest) >= 0 {
			name, latest = manager, at
		}
	}, "metadata", "managedFields") // an object without them has no manager
	name, _ = jsonparser.Unescape(name, nil) // nor has one with a broken escape
	return name
}
