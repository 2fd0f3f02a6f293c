package kube

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// k8s.io/api ships one object of every kind, with every field set, as both JSON and protobuf.
func TestSizeIsALowerBoundForEveryKind(t *testing.T) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/api").Output()
	if err != nil {
		t.Fatal(err)
	}
	files, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(dir)), "testdata", "HEAD", "*.json"))
	if len(files) < 100 {
		t.Fatalf("only %d fixtures in %s", len(files), dir)
	}
	for _, file := range files {
		object, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		stored, err := os.Stat(strings.TrimSuffix(file, "json") + "pb")
		if err != nil {
			t.Fatal(err)
		}
		if size, err := leastStoredSize(object, metav1.GroupResource{}, false); err != nil || size > stored.Size() {
			t.Errorf("%s: %d, %v; protobuf takes %d", filepath.Base(file), size, err, stored.Size())
		}
	}
}

func TestSizeIsCloseForLargeObjects(t *testing.T) {
	letters, markup, binary := strings.Repeat("a", 40_000), strings.Repeat("<\n\"", 10_000), strings.Repeat("\xff", 30_000)
	fields := `{"f:data":{"f:` + letters + `":{}}}`
	for _, test := range []struct {
		name, resource string
		object         interface{ Size() int }
	}{
		{"text that looks like base64", "configmaps", &corev1.ConfigMap{Data: map[string]string{"a": letters}}},
		{"text that JSON escapes", "configmaps", &corev1.ConfigMap{Data: map[string]string{"a": markup}}},
		{"text that is not UTF-8", "configmaps", &corev1.ConfigMap{Data: map[string]string{"a": binary}}},
		{"binary data", "configmaps", &corev1.ConfigMap{BinaryData: map[string][]byte{"a": []byte(binary)}}},
		{"a secret", "secrets", &corev1.Secret{Data: map[string][]byte{"a": []byte(binary + "x")}}},
		{"annotations", "pods", &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"a": letters}}}},
		{"managed fields", "pods", &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			ManagedFields: []metav1.ManagedFieldsEntry{{FieldsV1: rawFields(t, fields)}},
		}}},
	} {
		object, _ := json.Marshal(test.object)
		size, err := leastStoredSize(object, metav1.GroupResource{Resource: test.resource}, false)
		if stored := int64(test.object.Size()); err != nil || size > stored || size < stored*99/100 {
			t.Errorf("%s: %d, %v; protobuf takes %d", test.name, size, err, stored)
		}
	}
}

func rawFields(t *testing.T, text string) *metav1.FieldsV1 {
	t.Helper()
	var fields metav1.FieldsV1
	if err := fields.UnmarshalJSON([]byte(text)); err != nil {
		t.Fatal(err)
	}
	return &fields
}

func TestSizeOfACustomResourceHoldsForCBOR(t *testing.T) {
	type item struct {
		Name    string `json:"name"`
		Count   int    `json:"count"`
		Enabled bool   `json:"enabled"`
	}
	object := map[string][]item{"items": make([]item, 1000), "more": {{Name: strings.Repeat("QUJD", 10_000)}}}
	asJSON, _ := json.Marshal(object)
	asCBOR, _ := cbor.Marshal(object)
	size, err := leastStoredSize(asJSON, metav1.GroupResource{Group: "example.com", Resource: "widgets"}, true)
	if stored := int64(min(len(asJSON), len(asCBOR))); err != nil || size > stored || size < stored*95/100 {
		t.Errorf("%d, %v; the smaller encoding takes %d", size, err, stored)
	}
}
