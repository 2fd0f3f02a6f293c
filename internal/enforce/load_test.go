package enforce

import (
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/activity"
)

func TestATxnCountsOnceInEachOfItsGroups(t *testing.T) {
	e := New(tenants(t, 1000))
	read := func(key string) Op { return Op{Kind: Range, Key: []byte(key)} }
	e.NewCall(&Op{Kind: Txn, Then: []Op{read("/t/a/1"), read("/t/a/2"), read("/other")}, Else: []Op{read("/t/a/3"), read("/t/b/1")}}).Count(true, 70)
	e.NewCall(new(read("/other"))).Count(true, 5)
	for group, bytes := range map[string]uint64{"t/a": 70, "t/b": 70, "": 5} {
		if got, want := e.loads.Of(group), (activity.Load{Requests: 1, ReadBytes: bytes}); got != want {
			t.Errorf("group %q has %+v, want %+v", group, got, want)
		}
	}
}
