package protowalk

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const sample = "\x08\x96\x01" + "\x12\x02hi" + "\x1d1234" + "\x22\x00"

func TestFieldsOfEveryKind(t *testing.T) {
	var err error
	got := slices.Collect(Fields([]byte(sample), &err))
	want := []Field{{Number: 1, Varint: 150}, {Number: 2, Bytes: []byte("hi")}, {Number: 3}, {Number: 4, Bytes: []byte{}}}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestAMalformedFieldEndsTheWalk(t *testing.T) {
	for name, tail := range map[string]string{"short tag": "\x80", "short varint": "\x08\x80", "short bytes": "\x12\x05x", "number 0": "\x00\x00", "group": "\x0b\x0c"} {
		var err error
		if got := slices.Collect(Fields([]byte(sample+tail), &err)); len(got) != 4 || err == nil {
			t.Errorf("%s: %d fields and the error %v", name, len(got), err)
		}
	}
}

func TestAWalkDoesNotAllocate(t *testing.T) {
	message := []byte(sample)
	if n := testing.AllocsPerRun(10, func() {
		var err error
		for f := range Fields(message, &err) {
			if f.Number == 0 {
				t.Error("a field has no number")
			}
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
