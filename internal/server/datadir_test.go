package server

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// hang puts a named pipe at path. Opening it blocks as on a hung disk, until the
// disk recovers: then the pipe goes, and whoever waited finds it empty or broken.
func hang(t *testing.T, path string) (recovers func()) {
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, syscall.Mkfifo(path, 0o600))
	recovers = func() {
		if pipe, err := os.OpenFile(path, os.O_RDWR, 0); err == nil {
			_ = os.Remove(path)
			_ = pipe.Close()
		}
	}
	return recovers
}

// inTime fails if do takes much longer than the proxy's own deadline.
func inTime(t *testing.T, what string, do func()) {
	t.Helper()
	done := make(chan struct{})
	go func() { defer close(done); do() }()
	select {
	case <-done:
	case <-time.After(diskPatience + etcdtest.Patience):
		t.Fatalf("%s is still waiting for the disk", what)
	}
}

func startIn(t *testing.T, dir string) *fixture {
	cfg, err := config.Parse([]byte(tenants("1MiB")))
	must(t, err)
	core, logs := observer.New(zap.InfoLevel)
	f := &fixture{t: t, etcd: etcdtest.Start(t), logs: logs}
	cfg.Listen, cfg.Admin.Listen, cfg.Etcd.Endpoints, cfg.DataDir = "127.0.0.1:0", "", []string{f.etcd.URL}, dir
	inTime(t, "the start", func() { f.Server, err = Start(Options{Config: cfg, Log: zap.New(core)}) })
	must(t, err)
	t.Cleanup(f.Stop)
	f.awaitLog("built the ledger")
	return f
}

func TestAHungDiskDoesNotBlockTheStart(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"quotaproxy-activity", "quotaproxy-checkpoint"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			recovers := hang(t, filepath.Join(dir, file))
			f := startIn(t, dir)
			f.awaitLog("starting without waiting for a disk")
			_, err := etcdtest.Client(t, "http://"+f.ClientAddr().String()).Put(t.Context(), "/t/a/k", "v")
			must(t, err)

			recovers()
			f.awaitLog("no checkpoint to start from")
			f.Stop()
			startIn(t, dir).awaitLog("loaded the checkpoint")
		})
	}
}

func TestAHungDiskDoesNotBlockTheStop(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"quotaproxy-activity.new", "quotaproxy-checkpoint.new"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			hang(t, filepath.Join(dir, file))
			f := startIn(t, dir)
			inTime(t, "the stop", f.Stop)
			f.awaitLog("stopped without waiting for a disk")
		})
	}
}
