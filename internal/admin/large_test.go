package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const anyTenant = "quotas: [{name: t, prefixes: ['/t/{x}/'], max_bytes: 1GiB}]"

// stalledReader is a client that takes nothing of its answer until resume is closed.
type stalledReader struct {
	*httptest.ResponseRecorder
	stalled *sync.WaitGroup
	resume  chan struct{}
}

func (s stalledReader) WriteHeader(status int) {
	s.stalled.Done()
	<-s.resume
	s.ResponseRecorder.WriteHeader(status)
}

func TestUsageCallsTakeTurns(t *testing.T) {
	const callers = 8
	f := start(t, anyTenant, Options{})
	var stalled, done sync.WaitGroup
	stalled.Add(callers)
	resume := make(chan struct{})

	f.reports.do(t.Context(), func() *failure {
		for range callers {
			done.Go(func() {
				w := stalledReader{httptest.NewRecorder(), &stalled, resume}
				f.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/usage", nil))
				if w.Code != http.StatusOK || !strings.Contains(w.Body.String(), `"t/late"`) {
					t.Errorf("an answer was made before its turn: %d %s", w.Code, w.Body)
				}
			})
		}
		etcdtest.Eventually(t, "every caller to wait", func() error {
			if n := len(f.reports.admitted) - 1; n != callers {
				return fmt.Errorf("%d do", n)
			}
			return nil
		})
		if _, err := f.etcd.Client.Put(t.Context(), "/t/late/k", "v"); err != nil {
			t.Error(err)
		}
		f.await("/api/v1/explain?key=/t/late/k&consistent=true", http.StatusOK, "mod_revision")
		return nil
	})

	// Readers that have stalled hold no turn.
	stalled.Wait()
	if usage := get[api.Usage](f, "/api/v1/usage"); len(usage.Groups) != 1 {
		t.Errorf("got %+v", usage.Groups)
	}
	close(resume)
	done.Wait()
}

func TestLongNamesAreCutInLabels(t *testing.T) {
	f := start(t, anyTenant, Options{MaxGroupSeries: 10})
	long := strings.Repeat("x", 100_000)
	names := []string{long + "a" + long, long + "b" + long}
	f.put(map[string]int{"/t/" + names[0] + "/k": 300_000, "/t/" + names[1] + "/k": 300_001})

	metrics := f.request(http.MethodGet, "/metrics").Body.String()
	if len(metrics) > len(long) {
		t.Errorf("/metrics has %d bytes", len(metrics))
	}
	groups := get[api.Usage](f, "/api/v1/usage").Groups
	for i, name := range names {
		g := groups[i]
		if g.Name != "t/"+name || g.ShortName != keyspace.Shorten(g.Name) {
			t.Errorf("usage has a name of %d bytes, shown as %.600q", len(g.Name), g.ShortName)
		}
		if series := fmt.Sprintf("quotaproxy_group_bytes{group=%q} %d\n", g.ShortName, 300_000+i); !strings.Contains(metrics, series) {
			t.Errorf("/metrics lacks %.600s", series)
		}
	}
	if w := f.request(http.MethodGet, "/api/v1/usage?group="+long); w.Code != http.StatusNotFound || w.Body.Len() > 2*keyspace.MaxShown {
		t.Errorf("an unknown name got %d with %d bytes", w.Code, w.Body.Len())
	}
}
