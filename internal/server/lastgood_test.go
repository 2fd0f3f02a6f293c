package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// node is a host whose proxy starts again and again.
type node struct {
	*fixture
	path, stateDir string
}

func newNode(t *testing.T, text string) *node {
	n := &node{newFixture(t), filepath.Join(t.TempDir(), "q.yaml"), t.TempDir()}
	write(t, n.path, text)
	must(t, n.reboot())
	return n
}

func (n *node) reboot() error {
	if n.Server != nil {
		n.Stop()
	}
	file, cfg, err := OpenFile(n.path, nil, n.stateDir)
	if err == nil {
		core, logs := observer.New(zap.InfoLevel)
		n.logs = logs
		n.start(Options{Config: cfg, File: file, StateDir: n.stateDir, Log: zap.New(core)})
	}
	return err
}

func (n *node) copies() []string {
	paths, _ := filepath.Glob(filepath.Join(n.stateDir, "*last-good*"))
	return paths
}

func TestAStartOutlivesWhatAReloadRejected(t *testing.T) {
	good := tenants("10KB")
	for name, spoil := range map[string]func(t *testing.T, path string){
		"a typo":  func(t *testing.T, path string) { write(t, path, strings.Replace(good, "max_bytes", "max_byte", 1)) },
		"empty":   func(t *testing.T, path string) { write(t, path, "") },
		"cut off": func(t *testing.T, path string) { write(t, path, strings.TrimSuffix(good, "KB\n")) },
		"missing": func(t *testing.T, path string) { must(t, os.Remove(path)) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, good)
			spoil(t, n.path)
			n.awaitLog("saved the last good configuration")
			for range 2 {
				must(t, n.reboot())
				n.awaitLog("error the configuration file is still broken")
				n.awaitLimits("t/a", "hard 10000")
				n.awaitMetric(n.metrics.successful, 0)
				if problems := n.problems(); !strings.Contains(problems[0], "file was rejected") {
					t.Errorf("the problems are %q", problems)
				}
			}
			n.Reload()
			n.awaitLog("configuration not reloaded")

			write(t, n.path, tenants("20KB"))
			n.awaitLimits("t/a", "hard 20000")
			if n.Stop(); len(n.copies()) != 0 {
				t.Errorf("a good file left %v", n.copies())
			}
		})
	}
}

func TestATextThatNoReloadHasSeenFailsTheStart(t *testing.T) {
	n := newNode(t, tenants("10KB"))
	write(t, n.path, tenants("20KB"))
	n.awaitLimits("t/a", "hard 20000")
	write(t, n.path, tenants("ten"))
	n.awaitLog("saved the last good configuration")
	n.Stop()
	write(t, n.path, tenants("eleven"))
	if err := n.reboot(); err == nil || !strings.Contains(err.Error(), "eleven") {
		t.Fatalf("the start gave %v", err)
	}
	write(t, n.path, tenants("ten"))
	must(t, n.reboot())
	n.awaitLimits("t/a", "hard 20000")
}

func TestTheCopyIsPrivateAndHoldsNoPastedSecret(t *testing.T) {
	n := newNode(t, "# the password is hunter2\n"+tenants("10KB"))
	write(t, n.path, "etcd: {password: hunter2}\n"+tenants("10KB"))
	n.awaitLog("saved the last good configuration")
	text, err := os.ReadFile(n.copies()[0])
	must(t, err)
	info, err := os.Stat(n.copies()[0])
	must(t, err)
	if strings.Contains(string(text)+strings.Join(n.problems(), ""), "hunter2") || info.Mode().Perm() != 0o600 {
		t.Errorf("the copy has mode %v, and holds\n%s", info.Mode(), text)
	}
}

func TestDataDirOffSavesNothing(t *testing.T) {
	n := newNode(t, "data_dir: off\n"+tenants("10KB"))
	write(t, n.path, "data_dir: off\n"+tenants("ten"))
	n.awaitLog("configuration not reloaded")
	if err := n.reboot(); err == nil {
		t.Error("it started")
	}
	if files, _ := os.ReadDir(n.stateDir); len(files) != 0 {
		t.Errorf("it saved %v", files)
	}
}

func TestTheCopyHasEverySetting(t *testing.T) {
	examples, _ := filepath.Glob("../../config/examples/*.yaml")
	for _, path := range append(examples, "../../test/release/testdata/quotaproxy.yaml") {
		f, want, err := OpenFile(path, nil, t.TempDir())
		must(t, err)
		must(t, writeLastGood(f.lastGood, &rejection{f.seen, want}))
		if diff := cmp.Diff(want, f.readLastGood()); diff != "" {
			t.Errorf("%s: %s", path, diff)
		}
	}
}
