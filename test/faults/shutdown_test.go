//go:build e2e

package faults

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// stuckWrite returns once a write is on its way to etcd over a frozen link. Its
// group is in warn mode, so it is admitted however slow the machine is.
func (r *replica) stuckWrite() <-chan error {
	r.f.Helper()
	r.f.do(r.client, etcdtest.Put("/t/a/first", 100))
	r.wantExact()
	r.link.Freeze()
	done := make(chan error, 1)
	go func() {
		_, err := r.client.Do(r.f.ctx, etcdtest.Put("/t/a/stuck", 100))
		done <- err
	}()
	r.awaitMetric(1, "reservations")
	return done
}

const watchedTenants = `
quotas: [{name: t, prefixes: ["/t/{tenant}/"], max_bytes: 1MiB}]`

func TestSIGTERM(t *testing.T) {
	f := start(t)
	r := f.startProxy("shutdown_timeout: 1m" + watchedTenants)
	watch, err := pb.NewWatchClient(etcdtest.Conn(t, r.URL)).Watch(f.ctx)
	f.check(err)
	f.check(watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("quiet")}}}))
	_, err = watch.Recv()
	f.check(err)
	write := r.stuckWrite()
	seen := f.head()

	r.Signal(syscall.SIGTERM)
	r.awaitUnready("shutting down")
	if _, err := watch.Recv(); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "shutting down") {
		t.Errorf("the watch ended with %v, want Unavailable", err)
	}
	r.link.Resume()
	if err := <-write; err != nil {
		t.Errorf("the write in flight got %v", err)
	}
	if code := r.Wait(); code != 0 {
		t.Errorf("exit status %d", code)
	}

	// With etcd out of reach, the metric can only come from the last save.
	r.link.Cut()
	r.Restart()
	if saved := r.metric("checkpoint_revision"); saved < seen {
		t.Errorf("the checkpoint is at revision %d, but the proxy had seen %d", saved, seen)
	}
	r.link.Resume()
	r.wantExact()
	r.wantScans()
}

func TestShutdownTimeoutCutsACallThatHangs(t *testing.T) {
	f := start(t)
	r := f.startProxy("shutdown_timeout: 1s" + watchedTenants)
	write := r.stuckWrite()
	r.stop()
	r.WaitLog("calls were still running at shutdown_timeout")
	if err := <-write; status.Code(err) != codes.Unavailable {
		t.Errorf("the write got %v, want Unavailable", err)
	}
	r.link.Resume()
	r.restart()
	r.wantExact()
	r.wantScans()
}

func TestHungDiskHoldsUpNeitherWritesNorTheExit(t *testing.T) {
	f := start(t)
	r := f.startProxy(tenants)
	r.awaitSaved()
	// Without its file, the next save starts a new one, and opening a pipe that nobody reads never ends.
	file := filepath.Join(r.dataDir, "quotaproxy-checkpoint")
	f.check(syscall.Mkfifo(file+".new", 0o600))
	f.check(os.Remove(file))
	saved := r.metric("checkpoint_revision")
	r.wantEnforced()
	r.awaitMetric(1, "checkpoint_failures_total")
	if usage, err := r.Get("/api/v1/usage"); !strings.Contains(usage, r.dataDir+" does not answer") {
		t.Errorf("usage does not tell of the disk: %s, %v", usage, err)
	}
	r.wantEnforced()
	if now := r.metric("checkpoint_revision"); now != saved {
		t.Fatalf("the disk does not hang: revision %d was saved", now)
	}
	r.stop()
	r.WaitLog("stopped without waiting for a disk")
}
