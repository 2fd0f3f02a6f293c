package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting/checkpoint"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestStateDir(t *testing.T) {
	t.Setenv("HOME", "/home/ops")
	for xdg, want := range map[string]string{
		"/var/lib": "/var/lib/quotaproxy", "": "/home/ops/.local/state/quotaproxy", "relative": "/home/ops/.local/state/quotaproxy",
	} {
		if t.Setenv("XDG_STATE_HOME", xdg); StateDir() != want {
			t.Errorf("with %q it is %s", xdg, StateDir())
		}
	}
}

func TestEachAddressHasAFolderOfItsOwn(t *testing.T) {
	t.Chdir("/")
	for text, want := range map[string]string{
		"{}":                       "/state/127.0.0.1:23790",
		"listen: 127.0.0.1:23792":  "/state/127.0.0.1:23792",
		"listen: unix:///run/../q": "/state/%2Fq",
		"listen: unix://q":         "/state/%2Fq",
		"listen: off":              "/state/watch-127.0.0.1:23791",
		"listen: 127.0.0.1:0":      "",
		"{listen: off, admin: {listen: '127.0.0.1:0'}}": "",
	} {
		cfg, err := config.Parse([]byte(text))
		must(t, err)
		s := Server{Options: Options{Config: cfg, StateDir: "/state"}}
		if got, err := s.defaultDataDir(); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: %q, %v", text, got, err)
		}
	}
}

func TestAnUnusableDefaultCostsOnlyTheCheckpoint(t *testing.T) {
	for want, obstruct := range map[string]func(t *testing.T, dir string) (mend func()){
		"not a directory": func(t *testing.T, dir string) func() {
			write(t, dir, "")
			return func() { must(t, os.Remove(dir)) }
		},
		"in use by another quotaproxy": func(t *testing.T, dir string) func() {
			other, err := checkpoint.Open(dir, zap.NewNop())
			must(t, err)
			return other.Close
		},
	} {
		t.Run(want, func(t *testing.T) {
			n := &node{newFixture(t), filepath.Join(t.TempDir(), "q.yaml"), t.TempDir()}
			address := etcdtest.FreeAddr(t)
			t.Setenv("QUOTAPROXY_LISTEN", address)
			write(t, n.path, tenants("1000"))
			mend := obstruct(t, filepath.Join(n.stateDir, address))
			must(t, n.reboot())
			n.awaitLog("the ledger has caught up")
			if _, err := etcdtest.Client(t, address).Put(t.Context(), "/t/a/k", strings.Repeat("x", 1000)); err == nil {
				t.Error("the limit does not hold")
			}
			if problems := n.problems(); len(problems) != 1 || !strings.Contains(problems[0], want) {
				t.Errorf("the problems are %q", problems)
			}

			mend()
			etcdtest.Eventually(t, "the problem to end", func() error { return (*n.unsaved.Load())() })
			must(t, n.reboot())
			n.awaitLog("loaded the checkpoint")
		})
	}
}
