package soak

import (
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

func wantVerdict(t *testing.T, err error, complaint string) {
	t.Helper()
	if (err == nil) != (complaint == "") || err != nil && !strings.Contains(err.Error(), complaint) {
		t.Errorf("got %v, want %q", err, complaint)
	}
}

func TestTheHistoryCheckCanFail(t *testing.T) {
	first := operation{verb: put, stamp: 1, outcome: done}
	sees := func(c cell) operation { return operation{verb: read, outcome: done, saw: c} }
	for _, c := range []struct {
		name      string
		applied   []stamp // besides the first
		then      []operation
		complaint string
	}{
		{name: "a refusal that changes nothing", then: []operation{{verb: put, stamp: 2, outcome: refused}, sees(cell{1, 0})}},
		{name: "a lost write that arrived", applied: []stamp{2}, then: []operation{{verb: put, stamp: 2, outcome: unknown}, sees(cell{2, 0})}},
		{name: "a lost write that did not", then: []operation{{verb: put, stamp: 2, outcome: unknown}, sees(cell{1, 0})}},
		{name: "a lost delete that arrives late", then: []operation{{verb: remove, outcome: unknown}, sees(cell{1, 0}), sees(cell{})}},

		{name: "a stale read", then: []operation{sees(cell{})}, complaint: "not linearizable"},
		{name: "a refused value is read", then: []operation{{verb: put, stamp: 2, outcome: refused}, sees(cell{2, 0})}, complaint: "not linearizable"},
		{name: "half a rename", applied: []stamp{2}, then: []operation{{verb: rename, side: 1, stamp: 2, outcome: done}, sees(cell{1, 2})}, complaint: "not linearizable"},
		{name: "a failed compare reads as a refusal", then: []operation{{verb: swap, expect: 9, stamp: 2, outcome: refused}}, complaint: "not linearizable"},
		{name: "a refusal reads as a failed compare", then: []operation{{verb: swap, expect: 1, stamp: 2, outcome: missed, saw: cell{1, 0}}}, complaint: "not linearizable"},
		{name: "a refused delete", then: []operation{{verb: remove, outcome: refused}}, complaint: "not linearizable"},
		{name: "a refused write is applied", applied: []stamp{2}, then: []operation{{verb: put, stamp: 2, outcome: refused}}, complaint: "disagree"},
		{name: "a confirmed write is lost", then: []operation{{verb: put, stamp: 2, outcome: done}}, complaint: "disagree"},
		{name: "a write is resent", applied: []stamp{1}, complaint: "2 times"},
	} {
		t.Run(c.name, func(t *testing.T) {
			history := append([]operation{first}, c.then...)
			for i := range history {
				history[i].sent, history[i].back = time.Duration(10*i), time.Duration(10*i+5)
			}
			written := map[stamp][]time.Duration{1: {5}}
			for _, s := range c.applied {
				written[s] = append(written[s], 15)
			}
			wantVerdict(t, checkHistory(history, written), c.complaint)
		})
	}
}

func TestTheLimitCheckCanFail(t *testing.T) {
	event := func(revision int64, key string, size int) *mvccpb.Event {
		kv := &mvccpb.KeyValue{Key: []byte(steadyGroup + key), ModRevision: revision}
		if size == 0 {
			return &mvccpb.Event{Type: mvccpb.DELETE, Kv: kv}
		}
		kv.Value = make([]byte, size-len(kv.Key))
		return &mvccpb.Event{Kv: kv}
	}
	r := newRecord(1, []*mvccpb.KeyValue{event(1, "/a", limit).Kv})
	r.add([]*mvccpb.Event{event(2, "/b", limit), event(2, "/a", 0)}, 0)
	wantVerdict(t, r.overshot, "")
	r.add([]*mvccpb.Event{event(3, "/b", limit+1), event(4, "/b", 0)}, 0)
	wantVerdict(t, r.overshot, "at revision 3 the group steady is 1 bytes past")
}

func TestTheRestCheckCanFail(t *testing.T) {
	before := footprint{goroutines: 100, heapBytes: 10 << 20}
	for complaint, now := range map[string]footprint{
		"":             before,
		"goroutines":   {goroutines: 110},
		"heap":         {heapBytes: 20 << 20},
		"reservations": {reservations: 1},
		"waiting":      {waiting: 1},
		"connections":  {connections: 1},
		"streams":      {streams: 1},
	} {
		wantVerdict(t, checkRest(before, now), complaint)
	}
}
