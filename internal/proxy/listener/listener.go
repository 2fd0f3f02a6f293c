// Package listener opens the sockets that the proxy serves on, and prepares
// their TLS.
package listener

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"
)

// Listen opens address, which is host:port or unix://PATH. Closing the listener
// of a Unix socket removes its file.
func Listen(address string) (net.Listener, error) {
	path, unix := strings.CutPrefix(address, "unix://")
	if !unix {
		// net.Listen would take "" to mean every interface.
		if address == "" || strings.Contains(address, "://") {
			return nil, fmt.Errorf("listen on %q: want host:port or unix://PATH", address)
		}
		return net.Listen("tcp", address)
	}
	if path == "" {
		return nil, fmt.Errorf("listen on %q: the socket has no path", address)
	}
	if err := removeStale(path); err != nil {
		return nil, fmt.Errorf("listen on %s: %w", address, err)
	}
	return net.Listen("unix", path)
}

// removeStale removes a socket file that a killed process left behind, and
// nothing else.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("the path exists and is not a socket")
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		_ = conn.Close()
		return errors.New("another process is listening on it")
	}
	// Only a refusal proves that nobody listens; a busy server gives EAGAIN.
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("cannot tell whether the socket is in use: %w", err)
	}
	return os.Remove(path)
}
