package demo

import (
	"bufio"
	"context"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// ownTempDir gives the demo a directory for temporary files that must end up empty.
func ownTempDir(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("the demo left %v behind (%v)", left, err)
		}
	})
	return dir
}

func TestTourThenServeUntilInterrupted(t *testing.T) {
	dir := ownTempDir(t)
	ctx, interrupt := context.WithTimeout(t.Context(), 3*etcdtest.Patience)
	defer interrupt()
	listen, admin := etcdtest.FreeAddr(t), etcdtest.FreeAddr(t)
	screen, out := io.Pipe()
	exited := make(chan error, 1)
	go func() {
		exited <- Run(ctx, Options{Listen: listen, AdminListen: admin, Program: "quotaproxy", Out: out})
		_ = out.Close()
	}()
	var text string
	for lines := bufio.NewScanner(screen); !strings.Contains(text, "Serving until Ctrl-C"); text += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("the demo ended with %v after:\n%s", <-exited, text)
		}
	}

	rest := regexp.MustCompile(`\s+`).ReplaceAllString(text, " ")
	for _, want := range []string{
		"put /t/acme/orders (60KiB) done tenants/acme holds 60KiB of 100KiB: ok",
		"put /t/acme/invoices (25KiB) done tenants/acme holds 85KiB of 100KiB: warning",
		"put /t/acme/photos (30KiB) refused quotaproxy: quota exceeded for tenants/acme",
		"del /t/acme/orders done tenants/acme holds 25KiB",
		"put /t/acme/photos (30KiB) done tenants/acme holds 55KiB",
		"put /t/initech/reports (130KiB) done tenants/initech holds 130KiB of 100KiB: exceeded",
		"times put /t/hooli/status (90KiB) refused quotaproxy: quota exceeded for tenants/hooli",
		"put /t/globex/news (10KiB) done",
		"put /t/hooli/status (90KiB) done tenants/hooli holds 90KiB of 100KiB",
		"quotaproxy usage --admin http://" + admin,
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Errorf("%q is missing or out of order in:\n%s", want, text)
			break
		}
	}
	if made, _ := os.ReadDir(dir); len(made) != 1 {
		t.Errorf("temporary files: %v, want etcd's directory", made)
	}
	client := etcdtest.Client(t, "http://"+listen)
	if _, err := client.Put(ctx, "/t/acme/greeting", "hello"); err != nil {
		t.Errorf("the suggested put: %v", err)
	}
	if _, err := client.Put(ctx, "/t/acme/large", strings.Repeat("x", 50<<10)); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a put past the limit got %v", err)
	}

	interrupt()
	if err := <-exited; err != nil {
		t.Fatalf("exit: %v", err)
	}
}

func TestATakenPortNamesTheFlags(t *testing.T) {
	ownTempDir(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	err = Run(t.Context(), Options{Listen: taken.Addr().String(), AdminListen: "127.0.0.1:0", Out: io.Discard})
	if err == nil || !strings.Contains(err.Error(), "--listen and --admin-listen") {
		t.Fatalf("got %v", err)
	}
}

func TestAnInterruptDuringTheTourIsNoError(t *testing.T) {
	ownTempDir(t)
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if err := Run(ctx, Options{Listen: "127.0.0.1:0", AdminListen: "127.0.0.1:0", Out: io.Discard}); err != nil {
		t.Fatal(err)
	}
}
