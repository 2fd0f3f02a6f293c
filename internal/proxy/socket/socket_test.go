package socket

import (
	"errors"
	"net"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/net/nettest"
)

func pipe(network, address string) (near, far net.Conn, err error) {
	l, err := net.Listen(network, address)
	if err != nil {
		return nil, nil, err
	}
	defer l.Close()
	if near, err = net.Dial(network, l.Addr().String()); err == nil {
		far, err = l.Accept()
	}
	return near, far, err
}

func TestATunedConnectionKeepsNetsContract(t *testing.T) {
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(t.TempDir(), "s")} {
		t.Run(network, func(t *testing.T) {
			nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
				near, far, err := pipe(network, address)
				return Tune(near), Tune(far), func() { _, _ = near.Close(), far.Close() }, err
			})
		})
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	near, far, err := pipe("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	tuned := Tune(near)
	if err := errors.Join(far.(*net.TCPConn).SetLinger(0), far.Close()); err != nil {
		t.Fatal(err)
	}
	_, err = tuned.Read(make([]byte, 1))
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "read" || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("reading after a reset: %v", err)
	}
	if _, err := tuned.Write([]byte("x")); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("writing after a reset: %v", err)
	}
	_ = tuned.Close()
	_, want := near.Write([]byte("x"))
	if _, err := tuned.Write([]byte("x")); err == nil || err.Error() != want.Error() {
		t.Errorf("writing after Close: %v, want %v", err, want)
	}
}
