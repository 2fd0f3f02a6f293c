package follower

import (
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

func TestAFloodOfJSONObjectsIsOnlySampled(t *testing.T) {
	read := func(value string) (c accounting.Change) {
		new(reply).readManager(&c, protowire.AppendString(protowire.AppendTag(nil, 5, protowire.BytesType), value))
		return c
	}
	const object = `{"apiVersion":"v1","metadata":{"managedFields":[{"manager":"argo"}]}}`
	c := read(object)
	for i := 0; c.Sampling == accounting.Sampled && c.Manager == "argo" && i < 1e6; i++ {
		c = read(object)
	}
	if c.Sampling != accounting.Skipped || c.Manager != "" {
		t.Errorf("the flood ends with %+v", c)
	}
	if c := read("k8s\x00"); c.Sampling != 0 {
		t.Errorf("protobuf is always read, but got %+v", c)
	}
}
