package listener_test

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, address, text string) {
	t.Helper()
	if _, err := listener.Listen(address); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("Listen(%q) = %v, want %q", address, err, text)
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	t.Chdir(t.TempDir()) // keeps the socket's path short
	first, err := listener.Listen("unix://socket")
	must(t, err)
	wantRefusal(t, "unix://socket", "another process is listening")

	first.(*net.UnixListener).SetUnlinkOnClose(false) // as after kill -9
	must(t, first.Close())
	second, err := listener.Listen("unix://socket")
	must(t, err)
	conn, err := net.Dial("unix", "socket")
	must(t, err)
	must(t, conn.Close())
	must(t, second.Close())
	if _, err := os.Lstat("socket"); !os.IsNotExist(err) {
		t.Errorf("the socket outlived its listener: %v", err)
	}

	must(t, os.WriteFile("file", []byte("data"), 0o600))
	must(t, os.Symlink("file", "link"))
	wantRefusal(t, "unix://file", "not a socket")
	wantRefusal(t, "unix://link", "not a socket")
	if data, err := os.ReadFile("link"); string(data) != "data" {
		t.Errorf("the file now holds %q, %v", data, err)
	}
}

func TestBadAddresses(t *testing.T) {
	taken, err := listener.Listen("127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	wantRefusal(t, taken.Addr().String(), "in use")
	wantRefusal(t, "", "want host:port")
	wantRefusal(t, "http://127.0.0.1:0", "want host:port")
	wantRefusal(t, "unix://", "no path")
}
