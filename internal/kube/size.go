package kube

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// encoding is how a part of an object is stored.
type encoding uint8

const (
	// protobuf has no field names, and keeps bytes and times in binary.
	protobuf encoding = iota
	// verbatim keeps every name and string, with at least a byte around each:
	// JSON, CBOR, and protobuf's maps of strings.
	verbatim
	// unstored may leave no trace.
	unstored
)

// leastStoredSize returns a lower bound on the size of the value that the API
// server stores for an object given as JSON. It needs no schema, so it holds
// for every version of Kubernetes, and encryption only adds to the true size.
// It is closest where objects get large: data, annotations and managed fields.
func leastStoredSize(object []byte, resource metav1.GroupResource, custom bool) (int64, error) {
	s := sizer{decoder: json.NewDecoder(bytes.NewReader(object)), resource: resource}
	s.decoder.UseNumber()
	if custom {
		return s.value(verbatim)
	}
	return s.value(protobuf)
}

type sizer struct {
	decoder  *json.Decoder
	resource metav1.GroupResource
}

// value consumes one JSON value. The depth of recursion is bounded by
// encoding/json, which has already read the review around it.
func (s sizer) value(as encoding) (int64, error) {
	token, err := s.decoder.Token()
	if err != nil {
		return 0, err
	}
	switch token := token.(type) {
	case json.Delim:
		return s.members(as, token == '{')
	case string:
		return stringSize(token, as), nil
	case nil:
		return 0, nil
	default:
		if as == unstored {
			return 0, nil
		}
		return 1, nil
	}
}

// members consumes the rest of an object or array.
func (s sizer) members(as encoding, named bool) (int64, error) {
	var total int64
	for s.decoder.More() {
		inner := as
		if named {
			token, err := s.decoder.Token()
			if err != nil {
				return 0, err
			}
			name, _ := token.(string)
			if inner = s.encodingOf(name, as); as == verbatim {
				total += stringSize(name, inner)
			}
		}
		size, err := s.value(inner)
		if err != nil {
			return 0, err
		}
		total += size
	}
	_, err := s.decoder.Token()
	return total, err
}

func (s sizer) encodingOf(field string, parent encoding) encoding {
	switch {
	case field == "resourceVersion", field == "apiVersion":
		return unstored // cleared, and replaced by the storage version
	case parent != protobuf:
		return parent
	case field == "annotations" && s.resource.Group == "autoscaling":
		return unstored // autoscaling/v1 shows the fields of v2 as JSON here
	case field == "annotations", field == "labels", field == "fieldsV1",
		field == "data" && s.resource == metav1.GroupResource{Resource: "configmaps"}:
		return verbatim
	}
	return protobuf
}

func stringSize(text string, as encoding) int64 {
	// JSON shows each byte that is not UTF-8 as a three-byte replacement.
	size := int64(len(text) - 2*strings.Count(text, "\uFFFD"))
	switch {
	case as == unstored:
		return 0
	case as == verbatim:
		return size + 1
	case isTime(text):
		return 2
	case mayBeBase64(text):
		return int64(len(strings.TrimRight(text, "=")))*3/4 + 2
	}
	return size + 2 // a tag and a length
}

func isTime(text string) bool {
	if len(text) > len(time.RFC3339Nano) {
		return false
	}
	_, err := time.Parse(time.RFC3339, text)
	return err == nil
}

func mayBeBase64(text string) bool {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
	return len(text)%4 == 0 && strings.TrimLeft(text, alphabet) == ""
}
