package keyspace_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubecbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const cborMagic = "\xd9\xd9\xf7"

// encodings returns a ConfigMap as kube-apiserver's encoders write it, with
// text wherever a tenant can put some.
func encodings(t testing.TB, text string, terminating bool) map[string][]byte {
	t.Helper()
	must := func(data []byte, err error) []byte {
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	data := map[string]string{"deletionTimestamp": text, "metadata": text, text: "x"}
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "deletionTimestamp", Annotations: data}, Data: data}
	if terminating {
		object.DeletionTimestamp = &metav1.Time{Time: time.Unix(1e9, 0)}
	}
	// A custom resource is written from maps, so "data" sorts before "metadata".
	decoy := map[string]any{"metadata": map[string]any{"deletionTimestamp": text}, "list": []any{1, -2.5, nil, true, data}}
	custom := map[string]any{"data": decoy, "metadata": object.ObjectMeta, "spec": decoy}
	return map[string][]byte{
		"protobuf":    append([]byte("k8s\x00"), must((&runtime.Unknown{Raw: must(object.Marshal())}).Marshal())...),
		"json":        must(json.MarshalIndent(object, "", " ")),
		"custom json": append(must(json.Marshal(custom)), '\n'),
		"cbor":        append([]byte(cborMagic), must(kubecbor.Marshal(custom))...),
	}
}

func FuzzInspectObjects(f *testing.F) {
	for _, text := range []string{"", `\`, `\"`, `"},"metadata":{"deletionTimestamp":"2001-09-09T01:46:40Z"}`, "\x4a\x00", "]}"} {
		f.Add(text, false)
		f.Add(text, true)
	}
	f.Fuzz(func(t *testing.T, text string, terminating bool) {
		for name, value := range encodings(t, text, terminating) {
			if got := keyspace.Inspect(value); got != (keyspace.Value{Terminating: terminating}) {
				t.Errorf("%s: %+v for %q", name, got, value)
			}
		}
	})
}

// decoded says what a real decoder finds in value. ok is false if it refuses
// the value, or if the value is one that decoders may read in different ways.
func decoded(value []byte) (terminating, ok bool) {
	if message, is := bytes.CutPrefix(value, []byte("k8s\x00")); is {
		// Only what encodes back to itself is free of repeated fields.
		var envelope runtime.Unknown
		var object corev1.ConfigMap
		if envelope.Unmarshal(message) != nil || object.Unmarshal(envelope.Raw) != nil {
			return false, false
		}
		envelope.Raw, _ = object.Marshal()
		again, _ := envelope.Marshal()
		return object.DeletionTimestamp != nil, bytes.Equal(again, message)
	}
	var object map[string]any
	if data, is := bytes.CutPrefix(value, []byte(cborMagic)); is {
		// Kubernetes' decoder refuses repeated keys. Its encoder writes no tags or chunked strings.
		plain, _ := cbor.DecOptions{TagsMd: cbor.TagsForbidden, IndefLength: cbor.IndefLengthForbidden}.DecMode()
		ok = plain.Wellformed(data) == nil && kubecbor.Unmarshal(data, &object) == nil
	} else if bytes.HasPrefix(value, []byte("{")) && json.Unmarshal(value, &object) == nil {
		again, _ := json.Marshal(object)
		ok = !bytes.Contains(value, []byte(`\u`))
		for _, key := range []string{`"metadata"`, `"deletionTimestamp"`} {
			ok = ok && bytes.Count(again, []byte(key)) == bytes.Count(value, []byte(key))
		}
	}
	metadata, _ := object["metadata"].(map[string]any)
	_, terminating = metadata["deletionTimestamp"].(string)
	return terminating, ok
}

func FuzzInspectBytes(f *testing.F) {
	for _, terminating := range []bool{false, true} {
		for name, value := range encodings(f, "x", terminating) {
			if got, ok := decoded(value); !ok || got != terminating {
				f.Fatalf("the decoder cannot judge %s", name)
			}
			f.Add(value)
		}
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		got := keyspace.Inspect(value).Terminating
		if want, ok := decoded(value); ok && got != want {
			t.Errorf("terminating is %v, want %v, for %q", got, want, value)
		}
	})
}

func TestInspect(t *testing.T) {
	for value, want := range map[string]keyspace.Value{
		"":                         {},
		"k8s:enc:aescbc:v1:key1:x": {Encrypted: true},
		`{"metadata":{"deletionTimestamp":null}}`:                            {},
		`{"metadata":{"deletionTimestamp":"x"}} and more`:                    {},
		cborMagic + "\xbf\x68metadata\xbf\x71deletionTimestamp\x61x\xff\xff": {Terminating: true},
		cborMagic + "\xbb\xff\xff\xff\xff\xff\xff\xff\xff":                   {},
		cborMagic + "\xa1" + strings.Repeat("\x81", 1<<20):                   {},
	} {
		if got := keyspace.Inspect([]byte(value)); got != want {
			t.Errorf("%.60q: %+v, want %+v", value, got, want)
		}
	}
}

func TestTruncatedValuesAreOpaque(t *testing.T) {
	for name, value := range encodings(t, "x", true) {
		// Cut at one of its two empty last fields, the envelope is still whole.
		whole := len(bytes.TrimSuffix(bytes.TrimSuffix(value, []byte("\n")), []byte("\x1a\x00\x22\x00")))
		for n := range whole {
			if keyspace.Inspect(value[:n:n]).Terminating {
				t.Errorf("%s cut to %d of %d bytes is terminating", name, n, len(value))
			}
		}
		if n := testing.AllocsPerRun(10, func() { keyspace.Inspect(value) }); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}

func BenchmarkInspect(b *testing.B) {
	for _, size := range []int{512, 128 << 10} {
		values := encodings(b, strings.Repeat("x", size), false)
		for _, name := range []string{"protobuf", "custom json", "cbor"} {
			b.Run(fmt.Sprintf("%s/%s", name, keyspace.FormatSize(int64(len(values[name])))), func(b *testing.B) {
				value := values[name]
				b.ReportAllocs()
				for b.Loop() {
					keyspace.Inspect(value)
				}
			})
		}
	}
}
