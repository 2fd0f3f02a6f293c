//go:build e2e

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const oneRule = "quotas: [{name: namespaces, kubernetes: {per: namespace}, mode: hard, max_bytes: 100KiB}]\n"

// startPlainly runs a proxy with the given file and nothing added to it.
func (f *fixture) startPlainly(yaml string) *replica {
	r := &replica{f: f, Proxy: harness.StartProxy(f, yaml, f.etcd.URL)}
	r.client = harness.Client(f, clientv3.Config{Endpoints: []string{r.URL}})
	r.WaitReady()
	return r
}

// createPods creates pods, which may use the reserve, until one is refused.
func (r *replica) createPods(name string) (created int) {
	for ; created < 100; created++ {
		if err := r.settled(etcdtest.Put(fmt.Sprintf("/registry/pods/full/%s-%d", name, created), 20<<10)); err != nil {
			if !strings.Contains(err.Error(), "quota exceeded") {
				r.f.Fatal(err)
			}
			break
		}
	}
	return created
}

func TestARestartGivesAFullNamespaceNoNewReserve(t *testing.T) {
	t.Parallel()
	for settings, gains := range map[string]bool{"": false, "data_dir: off\n": true} {
		t.Run(settings, func(t *testing.T) {
			r := start(t).startPlainly(settings + oneRule)
			if !gains {
				r.awaitSaved() // so that the crash finds a checkpoint from before the flood
			}
			if created := r.createPods("first"); created <= 5 {
				t.Fatalf("%d pods do not reach the reserve", created)
			}
			for i, end := range []func(){r.Kill, r.stop} {
				end()
				r.restart()
				if created := r.createPods(fmt.Sprint("again", i)); created > 0 != gains {
					t.Errorf("restart %d made room for %d pods", i, created)
				}
			}
		})
	}
}

func TestTwoProxiesOnOneHostKeepACheckpointEach(t *testing.T) {
	f := start(t)
	home := t.TempDir()
	replicas := []*replica{f.startPlainly(oneRule), f.startPlainly(oneRule)}
	for range 2 {
		for _, r := range replicas {
			r.stop()
			r.Env = []string{"HOME=" + home, "XDG_STATE_HOME="}
			r.restart()
		}
	}
	for _, r := range replicas {
		r.wantScans()
		_, err := os.Stat(filepath.Join(home, ".local/state/quotaproxy", strings.TrimPrefix(r.URL, "http://"), "quotaproxy-checkpoint"))
		f.check(err)
	}
}

func TestUsageSaysWhatIsWrongWithTheProxysFiles(t *testing.T) {
	r := start(t).startPlainly(oneRule)
	says := func(text string) {
		t.Helper()
		if out := harness.Quotaproxy(t, "usage", "--admin", r.AdminURL).OK(); !strings.Contains(out, text) {
			t.Errorf("usage does not say %q:\n%s", text, out)
		}
	}
	r.RewriteConfig(strings.Replace(oneRule, "max_bytes", "max_byte", 1))
	r.WaitLog("saved the last good configuration")
	r.restart()
	says("The configuration file was rejected")
	if created := r.createPods("a"); created > 20 {
		t.Errorf("the limit let %d pods pass", created)
	}

	r.RewriteConfig(oneRule)
	r.Env = []string{"XDG_STATE_HOME=" + os.DevNull}
	r.restart()
	says("No checkpoint is being saved")
}
