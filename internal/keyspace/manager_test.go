package keyspace_test

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestTheManagerIsTheLatestNotTheLast(t *testing.T) {
	entry := func(name string, at int64) metav1.ManagedFieldsEntry {
		decoy := &metav1.FieldsV1{Raw: []byte(`{"manager":"decoy","time":"2999-01-01T00:00:00Z"}`)}
		return metav1.ManagedFieldsEntry{Manager: name, Time: &metav1.Time{Time: time.Unix(at, 0)}, FieldsV1: decoy}
	}
	for want, entries := range map[string][]metav1.ManagedFieldsEntry{
		"argo": {entry("kubectl", 1e9), entry("argo", 1e9+1), entry("kubelet", 5), {Manager: "timeless"}},
		"R&D":  {entry("R&D", 1e9)}, // which JSON escapes
		"":     nil,
	} {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a", ManagedFields: entries}, Data: map[string]string{"manager": "decoy"}}
		raw, rawErr := object.Marshal()
		protobuf, protobufErr := (&runtime.Unknown{Raw: raw}).Marshal()
		asJSON, jsonErr := json.Marshal(object)
		if err := errors.Join(rawErr, protobufErr, jsonErr); err != nil {
			t.Fatal(err)
		}
		for _, value := range [][]byte{append([]byte("k8s\x00"), protobuf...), asJSON} {
			if got := keyspace.Manager(value); string(got) != want {
				t.Errorf("got %q, want %q, of %q", got, want, value)
			}
			for cut := range value {
				if got := string(keyspace.Manager(value[:cut])); got == "decoy" {
					t.Errorf("got the decoy of %q", value[:cut])
				}
			}
		}
	}
}
