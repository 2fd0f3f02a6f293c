package activity

import (
	"fmt"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestAnEarlyGroupGivesUpItsColdestSlots(t *testing.T) {
	r, entry := NewRecorder(nil), accounting.Entry{Size: 100, ModRevision: 2}
	for n := range groupHotKeys {
		for range n + 1 {
			r.Wrote(epoch, accounting.Change{Key: fmt.Append(nil, n), Entry: entry}, entry, []keyspace.Match{{Group: []byte("early")}}, nil)
		}
	}
	for n := range sharedHotKeys / fewestHotKeys {
		r.Holds(epoch, fmt.Sprint(n), accounting.Holding{})
	}
	r.sweep(func(string) bool { return true })
	if n := cap(r.groups["early"].hot.slots); n != fewestHotKeys {
		t.Fatalf("it has room for %d keys, want %d", n, fewestHotKeys)
	}
	for i, k := range r.Hottest(groupHotKeys, "early") {
		if want := fmt.Sprint(groupHotKeys - 1 - i); string(k.Key) != want {
			t.Errorf("place %d has key %s, want %s", i, k.Key, want)
		}
	}
}
