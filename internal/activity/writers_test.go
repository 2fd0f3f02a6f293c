package activity

import (
	"fmt"
	"testing"
	"time"
	"unique"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

var inG = []keyspace.Match{{Group: []byte("g")}}

func TestAHeavyWriterOutlastsACrowdButNotItsWindows(t *testing.T) {
	r, client := NewRecorder(nil), unique.Make(accounting.Identity{Address: "10.0.0.1"})
	put := func(manager string, sampling accounting.Sampling) {
		c := accounting.Change{Key: []byte("k"), Entry: accounting.Entry{Size: 100, ModRevision: 2}, Manager: manager, Sampling: sampling}
		r.Wrote(epoch, c, accounting.Entry{}, inG, &client)
	}
	for i := range 1000 {
		put(fmt.Sprint("invented-", i), accounting.Sampled)
		put("argo", accounting.Sampled)
	}
	list := r.Writers(epoch, 100, "g")
	if w := list[0]; len(list) != groupWriters || w.Manager != "argo" || w.Writes != 1000 || w.Bytes != 100_000 || w.Estimate || !list[1].Estimate {
		t.Errorf("got %+v", list)
	}
	put("", accounting.Skipped)
	if w := r.Writers(epoch.Add(writersWindow), 1, "g")[0]; w.Manager != "argo" || w.Writes != 1001 || !w.Estimate {
		t.Errorf("after an object that was not read: %+v", w)
	}
	if list := r.Writers(epoch.Add(2*writersWindow), 1, "g"); list != nil || r.groups["g"].writers.slots != nil {
		t.Errorf("two windows later: %+v", list)
	}
	if n := testing.AllocsPerRun(100, func() {
		r.Wrote(epoch, accounting.Change{Key: inG[0].Group, Entry: accounting.Entry{Size: 100}}, accounting.Entry{}, inG, &client)
	}); n != 0 {
		t.Errorf("a write takes %v allocations", n)
	}
}

func TestAFloodOfJSONIsNotBlamedOnThoseWhoWriteBetween(t *testing.T) {
	var w writers
	apiserver := unique.Make(accounting.Identity{Address: "10.0.0.1"})
	for i := range 1000 {
		if i%10 == 0 {
			w.record(epoch, Writer{apiserver, []string{"argo", "argo", "argo", "flux"}[i/10%4]}, accounting.Sampled, 100, groupWriters)
		} else {
			w.record(epoch, Writer{Client: apiserver}, accounting.Skipped, 100, groupWriters)
		}
		if i%5 == 0 {
			w.record(epoch, Writer{apiserver, "kubelet"}, 0, 100, groupWriters)
		}
	}
	sums := map[Writer]WriterWrites{}
	w.addTo(sums, epoch)
	for manager, want := range map[string]uint64{"argo": 750, "flux": 250, "kubelet": 200} {
		if got := sums[Writer{apiserver, manager}]; got.Writes != want || got.Estimate != (manager != "kubelet") {
			t.Errorf("%s: got %+v, want %d writes", manager, got, want)
		}
	}
}

func TestACallerWhoseClockIsAMomentBehindErasesNoWriters(t *testing.T) {
	r, client := NewRecorder(nil), unique.Make(accounting.Identity{Address: "10.0.0.1"})
	turn := epoch.Truncate(writersWindow)
	for _, offset := range []time.Duration{-time.Second, 0, -time.Millisecond, time.Millisecond} {
		r.Granted(turn.Add(offset), client)
	}
	if list := r.Grantees(turn.Add(time.Second), 1); len(list) != 1 || list[0].Writes != 4 {
		t.Errorf("got %+v", list)
	}
}

func TestAKeyThatIsPutOnceAndDeletedIsNotRewritten(t *testing.T) {
	r, entry := NewRecorder(nil), accounting.Entry{Size: 100, ModRevision: 2}
	for _, key := range []string{"once", "twice", "twice"} {
		r.Wrote(epoch, accounting.Change{Key: []byte(key), Entry: entry}, accounting.Entry{}, inG, nil)
		r.Wrote(epoch, accounting.Change{Key: []byte(key), Entry: accounting.Entry{ModRevision: 3}, Deleted: true}, entry, inG, nil)
	}
	if hot := r.Hottest(5, "g"); len(hot) != 1 || string(hot[0].Key) != "twice" || hot[0].Writes != 2 {
		t.Errorf("got %+v", hot)
	}
}
