package accounting

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// story drives a ledger, and keeps every record that etcd would.
type story struct {
	*Ledger
	live      map[string]int64
	records   []oldRecord
	compacted int64
}

type oldRecord struct {
	key       string
	size      int64
	compacted int64 // the first compact revision that drops it
}

func tenantRules(t testing.TB) *keyspace.Rules {
	return compile(t, keyspace.Rule{Name: "all", Prefixes: []string{"/t/"}}, keyspace.Rule{Name: "t", Prefixes: []string{"/t/{t}/"}})
}

func newStory(t testing.TB) *story {
	return &story{Ledger: NewLedger(tenantRules(t), NewIndex(), 1), live: map[string]int64{}}
}

// write puts key, or deletes it if size is 0.
func (s *story) write(key string, size int64) {
	if size == 0 && s.live[key] == 0 {
		return
	}
	revision := s.Revision() + 1
	if was := s.live[key]; was > 0 {
		s.records = append(s.records, oldRecord{key, was, revision})
	}
	if s.live[key] = size; size == 0 {
		delete(s.live, key)
		s.records = append(s.records, oldRecord{key, int64(len(key)), revision + 1})
	}
	s.Apply(Change{Key: []byte(key), Entry: Entry{Size: size, ModRevision: revision}, Deleted: size == 0})
	s.Reach(revision)
}

func (s *story) compact(revision int64) {
	s.compacted = revision
	s.Compact(revision)
}

// holdings sums everything from scratch. "" is all keys.
func (s *story) holdings(compacted int64) (all map[string]Holding, tombstones int64) {
	all = map[string]Holding{"": {}, "all": {}}
	each := func(key string, change func(*Holding)) {
		names := []string{"", "(ungrouped)/u"}
		switch part := strings.Split(key, "/"); part[1] {
		case "t":
			names = []string{"", "all", "t/" + part[2]}
		case "registry":
			names[1] = "(ungrouped)/" + part[2]
		}
		for _, name := range names {
			h := all[name]
			change(&h)
			all[name] = h
		}
	}
	for key, size := range s.live {
		tombstones += TombstoneCost(len(key))
		each(key, func(h *Holding) {
			h.Bytes, h.Keys, h.Weight.Live = h.Bytes+size, h.Keys+1, h.Weight.Live+Footprint(size)
		})
	}
	for _, r := range s.records {
		if r.compacted > compacted {
			each(r.key, func(h *Holding) {
				h.HistoryBytes, h.Weight.History = h.HistoryBytes+r.size, h.Weight.History+Footprint(r.size)
			})
		}
	}
	return all, tombstones
}

func (s *story) check(t *testing.T) {
	t.Helper()
	want, tombstones := s.holdings(s.compacted)
	got, contents := maps.Collect(s.Holdings()), s.Contents()
	got[""] = contents.Holding
	if !maps.Equal(got, want) {
		t.Fatalf("at revision %d, compacted to %d:\n got %v\nwant %v", s.Revision(), s.compacted, got, want)
	}
	ungrouped := want[""].HistoryBytes - want["all"].HistoryBytes
	if contents.Tombstones != tombstones || contents.UngroupedHistoryBytes != ungrouped || !contents.HistoryComplete {
		t.Fatalf("%+v, want %d of tombstones and %d in no group", contents, tombstones, ungrouped)
	}
	maps.DeleteFunc(want, func(name string, _ Holding) bool { return name == "" || name[0] == '(' })
	if listed := maps.Collect(s.Groups()); len(listed) != len(want) || s.GroupCount() != len(want) {
		t.Fatalf("lists %v and counts %d, want %d groups", listed, s.GroupCount(), len(want))
	}
}

func TestHistoryEqualsNaiveModel(t *testing.T) {
	for seed := range uint64(8) {
		random, s := rand.New(rand.NewPCG(seed, 1)), newStory(t)
		for range 60 {
			for range random.IntN(40) {
				key := fmt.Sprintf("/%s/%d/%d", []string{"t", "t", "registry", "u"}[random.IntN(4)], random.IntN(5), random.IntN(2))
				s.write(key, random.Int64N(2)*(20+random.Int64N(9000)))
			}
			s.check(t)
			switch random.IntN(4) {
			case 0:
				s.compact(s.compacted + random.Int64N(max(s.Revision()-s.compacted, 0)+1))
			case 1:
				s.compact(max(s.compacted, s.Revision()+random.Int64N(5))) // the watch may lag
			case 2:
				next := NewLedger(tenantRules(t), s.Index().Clone(), s.Revision())
				next.Inherit(s.History())
				s.Ledger = next
			}
			s.check(t)
		}
	}
}

func TestAHistoryNeverChanges(t *testing.T) {
	s := newStory(t)
	s.write("/t/a/1", 100)
	s.write("/t/a/1", 200)
	index, before := s.Index().Clone(), s.History()
	s.write("/t/a/1", 0)
	if !s.History().Extends(before) {
		t.Error("an event did not extend the history")
	}
	s.compact(3)
	if s.History().Extends(before) {
		t.Error("a compaction extended the history")
	}
	earlier := NewLedger(tenantRules(t), index, 3)
	earlier.Inherit(before)
	if h, _ := earlier.Holding("t/a"); h.HistoryBytes != 100 {
		t.Errorf("%+v, want 100 bytes of history", h)
	}
}

func TestWhatIsInherited(t *testing.T) {
	s := newStory(t)
	s.write("/t/a/1", 100)
	s.write("/t/a/1", 200)
	renamed := compile(t, keyspace.Rule{Name: "all", Prefixes: []string{"/t/"}}, keyspace.Rule{Name: "u", Prefixes: []string{"/t/{t}/"}})
	for name, c := range map[string]struct {
		rules       *keyspace.Rules
		revision    int64
		history     History
		all, tenant int64
		complete    bool
	}{
		"a restart":                {tenantRules(t), 3, s.History(), 100, 100, true},
		"a renamed rule":           {renamed, 3, s.History(), 100, 0, true},
		"a scan":                   {tenantRules(t), 9, s.History(), 100, 100, false},
		"a restored etcd":          {tenantRules(t), 2, s.History(), 0, 0, false},
		"a checkpoint of format 1": {tenantRules(t), 3, History{}, 0, 0, false},
	} {
		l := NewLedger(c.rules, s.Index().Clone(), c.revision)
		l.Inherit(c.history)
		all, _ := l.Holding("all")
		tenant, _ := l.Holding("t/a")
		if got := l.Contents(); all.HistoryBytes != c.all || got.HistoryBytes != c.all || tenant.HistoryBytes != c.tenant || got.HistoryComplete != c.complete {
			t.Errorf("after %s: all %+v, tenant %+v, %+v", name, all, tenant, got)
		}
		if l.Compact(c.revision - 1); l.Contents().HistoryComplete != c.complete {
			t.Errorf("after %s, a compaction short of the ledger made its history complete", name)
		}
		if l.Compact(c.revision); !l.Contents().HistoryComplete || l.Contents().HistoryBytes != 0 {
			t.Errorf("after %s and a compaction: %+v", name, l.Contents())
		}
	}
}

func TestBucketsBoundMemoryAndErrOnlyUpwards(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 2)), newStory(t)
	for range 150_000 {
		s.write(fmt.Sprintf("/t/%d/k", random.IntN(50)), min(random.Int64N(8), 1)*(20+random.Int64N(100)))
		if s.history.Len() >= 8*emptiedGroups {
			t.Fatalf("%d remnants", s.history.Len())
		}
	}
	s.check(t)
	s.compact(100_001)
	least, _ := s.holdings(100_001)
	most, _ := s.holdings(100_001 - 512)
	for name, h := range s.Holdings() {
		if h.HistoryBytes < least[name].HistoryBytes || h.HistoryBytes > most[name].HistoryBytes {
			t.Errorf("%s has %d bytes of history, want %d to %d", name, h.HistoryBytes, least[name].HistoryBytes, most[name].HistoryBytes)
		}
	}
	s.write("/t/0/k", 50)
	s.compact(s.Revision())
	s.check(t)
}

func TestInventedGroupsAreBounded(t *testing.T) {
	s := newStory(t)
	s.write("/t/heavy/k", 1<<20)
	s.write("/t/heavy/k", 0)
	for i := range 6 * emptiedGroups {
		key := fmt.Sprintf("/t/%d/k", i)
		s.write(key, 50)
		s.write(key, 0)
		if s.GroupCount() > 3*emptiedGroups || s.history.Len() >= 8*emptiedGroups {
			t.Fatalf("%d groups and %d remnants after %d names", s.GroupCount(), s.history.Len(), i)
		}
	}
	want, _ := s.holdings(0)
	for _, name := range []string{"t/heavy", "all"} {
		if got, _ := s.Holding(name); got != want[name] || s.Contents().Holding != want[""] {
			t.Errorf("%s: %+v of %+v, want %+v of %+v", name, got, s.Contents(), want[name], want[""])
		}
	}
	s.compact(s.Revision() + 1)
	s.check(t)
}

func TestFullestMember(t *testing.T) {
	var asked Member
	asked.Asked = asked.Asked.Add(1)
	member := func(name string, size, inUse, quota int64) Member {
		return Member{Name: name, Size: size, InUse: inUse, Quota: quota, Asked: asked.Asked}
	}
	d := Database{Members: []Member{{Name: "silent"}}}
	if m, ok := d.Fullest(); ok {
		t.Errorf("the fullest is %+v", m)
	}
	d.Members = append(d.Members, member("no quota", 999, 999, 0), member("fragmented", 190, 60, 200), member("small", 50, 40, 100))
	fullest, _ := d.Fullest()
	if largest, _ := d.Largest(); fullest.Name != "small" || largest.Name != "fragmented" {
		t.Errorf("the fullest is %s and the largest %s", fullest.Name, largest.Name)
	}
}

// BenchmarkMillionKeysWithHistory rewrites every key of 10,000 groups, and
// reports the heap before and after, and what the slowest step of history takes.
func BenchmarkMillionKeysWithHistory(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	const keys = 1_000_000
	key := func(i int) []byte { return fmt.Appendf(nil, "/t/team-%05d/configmaps/settings-%07d", i/100, i) }
	for b.Loop() {
		index := NewIndex()
		for i := range keys {
			index.Set(key(i), Entry{Size: 100})
		}
		l := NewLedger(tenantRules(b), index, 1)
		b.ReportMetric(heap(), "MiB-without")
		for revision, i := range rand.New(rand.NewPCG(1, 0)).Perm(keys) {
			l.Apply(Change{Key: key(i), Entry: Entry{Size: 100, ModRevision: int64(revision + 2)}})
		}
		b.ReportMetric(heap(), "MiB-with")
		began := time.Now()
		l.join(l.bucketBits(l.history.Len() / 2))
		b.ReportMetric(float64(time.Since(began).Microseconds())/1000, "ms/join")
	}
}
