package admin

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
)

func (f *fixture) delete(key string) {
	f.t.Helper()
	if _, err := f.etcd.Client.Delete(f.t.Context(), key); err != nil {
		f.t.Fatal(err)
	}
}

// putEach puts n numbered keys, all in one go, some number of times.
func (f *fixture) putEach(prefix string, n, size, times int) {
	f.t.Helper()
	sizes := map[string]int{}
	for i := range n {
		sizes[fmt.Sprint(prefix, i)] = size
	}
	for range times {
		f.put(sizes)
	}
}

func (f *fixture) group(name string) api.Group {
	f.t.Helper()
	usage := get[api.Usage](f, "/api/v1/usage?consistent=true&group="+name)
	return slices.Concat(usage.Groups, usage.EmptyGroups)[0]
}

func TestASmallHotKeyIsNamedAmongLargerOnes(t *testing.T) {
	f := start(t, sampleRules, Options{})
	f.putEach("/t/a/hot", 1, 20, 50)
	for _, then := range []string{"created", "rewritten"} {
		f.putEach("/t/a/large", 100, 10_000, 1)
		for _, group := range []string{"", "tenants", "tenants/a"} {
			hottest := get[api.Top](f, "/api/v1/top?limit=3&group="+group).Hottest
			if !slices.Contains(hottest, api.KeyWrites{Key: "/t/a/hot0", Writes: 50, WrittenBytes: 1000}) {
				t.Errorf("after larger keys were %s, the hottest of %q are %+v", then, group, hottest)
			}
		}
	}
}

func TestACountOfWritesIsExactOrSaysThatItIsNot(t *testing.T) {
	f := start(t, sampleRules, Options{})
	f.putEach("/t/few/", 20, 100, 30)
	f.putEach("/t/many/", 100, 100, 30)
	for group, estimate := range map[string]bool{"tenants/few": false, "tenants/many": true} {
		hottest := get[api.Top](f, "/api/v1/top?group="+group).Hottest
		for _, k := range hottest {
			if k.Writes > 30 || k.Writes < 30 && !k.Estimate || k.Estimate && !estimate {
				t.Errorf("%s: %+v was written 30 times", group, k)
			}
		}
		if len(hottest) != defaultTop {
			t.Errorf("%s: %d hot keys", group, len(hottest))
		}
	}
}

func TestATenantThatPutsAndDeletesIsSeen(t *testing.T) {
	f := start(t, sampleRules, Options{MaxGroupSeries: 1})
	f.put(map[string]int{"/t/steady/a": 900})
	for range 28 {
		f.put(map[string]int{"/t/churn/blob": 500_000})
		f.delete("/t/churn/blob")
	}
	// With its history compacted, the ledger has nothing left of it.
	marker, err := f.etcd.Client.Put(t.Context(), "marker", "")
	if err == nil {
		_, err = f.etcd.Client.Compact(t.Context(), marker.Header.Revision, clientv3.WithCompactPhysical())
	}
	if err != nil {
		t.Fatal(err)
	}
	f.await("/api/v1/usage?consistent=true", http.StatusOK, `"history":{"bytes":0,`)

	empty := get[api.Usage](f, "/api/v1/usage").EmptyGroups
	if len(empty) != 1 || empty[0].WrittenBytes != 14e6 || empty[0].PeriodWrittenBytes != 14e6 || empty[0].PeakBytes != 500_000 {
		t.Errorf("empty groups: %+v", empty)
	}
	f.expectSeries(`group_written_bytes_total{group="tenants/churn"} 1.4e+07`)
	for _, group := range []string{"", "tenants", "tenants/churn"} {
		f.expect("/api/v1/top?group="+group, http.StatusOK, `"hottest":[{"key":"/t/churn/blob","writes":28,"written_bytes":14000000}]`)
	}
}

func TestTheLastRefusalSaysByWhichLimit(t *testing.T) {
	f := start(t, `
quotas:
  - {name: all, prefixes: [/t/], mode: hard, max_bytes: 5000}
  - {name: t, prefixes: ["/t/{x}/"], mode: hard, max_bytes: 1MB, overrides: [{match: fast, max_write_rate: 500/h}, {match: large, max_bytes: 1000}]}`, Options{})
	f.put(map[string]int{"/t/fast/a": 500, "/t/large/a": 20, "/t/inner/a": 20, "/t/calm/a": 3000})
	f.refuse("/t/fast/b", 400)
	f.refuse("/t/large/b", 1200)
	if r := f.group("all").LastRefusal; r != nil {
		t.Errorf("a tenant's own limit shows on the rule around it: %+v", r)
	}
	f.refuse("/t/inner/b", 2000)
	for name, want := range map[string][2]string{
		"t/fast": {"t/fast", "max_write_rate"}, "t/large": {"t/large", "max_bytes"}, "t/inner": {"all", "max_bytes"}, "all": {"all", "max_bytes"},
	} {
		if r := f.group(name).LastRefusal; r == nil || [2]string{r.Group, r.Limit} != want || !r.Recent || r.Warned {
			t.Errorf("%s: got %+v, want %v", name, r, want)
		}
	}
	groups := get[api.Usage](f, "/api/v1/usage").Groups
	if last := slices.MaxFunc(groups, api.TroubledFirst); last.Name != "t/calm" || last.LastRefusal != nil {
		t.Errorf("the last in order is %+v", last)
	}
}

func TestNoForecastStandsBesideARefusalBySomethingElse(t *testing.T) {
	for r, want := range map[api.Refusal]bool{
		{Group: "all", Limit: "max_bytes", Recent: true}:               true,
		{Group: "t/a", Limit: judge.BrakeSetting, Recent: true}:        true,
		{Group: "t/a", Limit: "max_write_rate", Recent: true}:          false,
		{Group: "all", Limit: "max_bytes", Recent: true, Warned: true}: false,
		{Group: "all", Limit: "max_bytes"}:                             false,
	} {
		if got := stoppedSooner(&api.Group{Name: "t/a", LastRefusal: &r}); got != want {
			t.Errorf("%+v: got %v", r, got)
		}
	}
}

func TestOnlyAFileThatIsFullOfFreePagesIsReclaimable(t *testing.T) {
	for sizes, want := range map[[2]int64]int64{{87, 10}: 77, {87, 85}: 0, {50, 10}: 0} {
		db := accounting.Database{Members: []accounting.Member{{Size: sizes[0], InUse: sizes[1], Quota: 100, Asked: time.Now()}}}
		if got := NewDatabase(db, accounting.Contents{}).ReclaimableBytes; got != want {
			t.Errorf("%v: got %d, want %d", sizes, got, want)
		}
	}
}

func TestARefusalFades(t *testing.T) {
	ago := func(d time.Duration) *api.Refusal { return newRefusal(activity.Refusal{At: time.Now().Add(-d)}) }
	if fresh, old, gone := ago(14*time.Minute), ago(16*time.Minute), ago(8*24*time.Hour); !fresh.Recent || old.Recent || old.SecondsAgo < 16*60 || gone != nil {
		t.Errorf("got %+v, %+v and %+v", fresh, old, gone)
	}
}

func TestListedResourcesAreSummedOnlyIfTheirKeysAreOthers(t *testing.T) {
	f := start(t, `
quotas:
  - {name: namespaces, kubernetes: {}, mode: hard, max_bytes: 1000}
  - {name: secrets, kubernetes: {per: resource, resources: [secrets]}, max_bytes: 50000}
  - {name: nodes, kubernetes: {per: resource, resources: [minions]}, max_bytes: 300}`, Options{})
	f.put(map[string]int{"/registry/secrets/a/s": 500, "/registry/pods/b/p": 100, "/registry/minions/n": 100})
	if sum := get[api.Usage](f, "/api/v1/usage").Limits; sum.Bytes != 2300 || sum.Rules[1].Within != "namespaces" {
		t.Errorf("got %+v, want two namespaces and the nodes", sum)
	}
}

func TestTimeline(t *testing.T) {
	f := start(t, sampleRules, Options{})
	f.put(map[string]int{"/t/a/1": 900, "/t/a/2": 50, "/t/b/1": 10})
	f.delete("/t/a/1")
	f.await("/api/v1/usage?consistent=true&sparklines=true&since=1h&group=tenants/a", http.StatusOK, `"sparkline":[0,`)
	for query, bytes := range map[string]int64{"group=tenants/a": 50, "since=1h": 60} {
		points := get[api.Timeline](f, "/api/v1/timeline?"+query).Points
		first, last, peak := points[0], points[len(points)-1], int64(0)
		for _, p := range points {
			peak = max(peak, p.PeakBytes)
		}
		if first.Bytes != 0 || last.Bytes != bytes || peak != bytes+900 || last.HistoryBytes != 906 || last.WrittenBytes != uint64(peak) || (last.FileBytes > 0) != (bytes == 60) {
			t.Errorf("%s: %+v", query, points)
		}
	}
	f.expect("/api/v1/timeline?group=nobody", http.StatusNotFound, "no group")
	for _, target := range []string{"timeline?since=8d", "timeline?since=", "usage?since=-1h", "usage?since=NaNd", "usage?since=1e300d"} {
		f.expect("/api/v1/"+target, http.StatusBadRequest, "not a period from 1s to 7d")
	}
}
