package enforce

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/quotaproxy/quotaproxy/internal/activity"
)

func TestATxnCountsOnceInEachOfItsGroups(t *testing.T) {
	e := New(tenants(t, 1000))
	read := func(key string) Op { return Op{Kind: Range, Key: []byte(key)} }
	e.NewCall(&Op{Kind: Txn, Then: []Op{read("/t/a/1"), read("/t/a/2"), read("/other")}, Else: []Op{read("/t/a/3"), read("/t/b/1")}}).Count(true, 70, 0)
	e.NewCall(new(read("/other"))).Count(true, 5, 0)
	e.NewCall(new(sized("/calico/a", 20))).Count(true, 6, 0)
	e.NewCall(&Op{Kind: Range, Key: []byte("/t/"), End: []byte("/t0")}).Count(true, 7, 0)
	for group, bytes := range map[string]uint64{"t/a": 70, "t/b": 70, "(ungrouped)": 5, "(ungrouped)/calico": 6, "": 7} {
		if got := e.loads.Of(group); got.Requests != 1 || got.ReadBytes != bytes {
			t.Errorf("group %q has %+v, want one request and %d bytes", group, got, bytes)
		}
	}
}

func TestAWaitingWriteShowsInItsGroupWithItsReason(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		expect := func(o activity.Obstacle, n int) {
			w.Helper()
			synctest.Wait()
			if q := w.group("a").Load.Queues; q.Waiting() != n || q[o].Waiting != n {
				w.Fatalf("got %+v, want %d waiting for %v", q, n, o)
			}
		}
		first := w.admit(sized("/a/1", 50))
		second := w.admitLater(sized("/a/2", 100))
		expect(activity.Room, 1)
		first.NotWritten()
		(<-second).NotWritten()
		expect(activity.Room, 0)

		w.e.Interrupted(errors.New("the watch is down"))
		third := w.admitLater(sized("/a/3", 10))
		expect(activity.Ledger, 1)
		(<-third).NotWritten()
		if q := w.e.Loads().Queues(); q[activity.Ledger].Waited == 0 {
			w.Fatalf("got %+v", q)
		}
	})
}
