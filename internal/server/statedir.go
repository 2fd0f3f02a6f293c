package server

import (
	"errors"
	"net"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strings"
)

var errNoStateDir = errors.New("there is no home directory: set XDG_STATE_HOME or --data-dir")

// StateDir returns $XDG_STATE_HOME/quotaproxy, or "" if the user has no home.
func StateDir() string {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "quotaproxy")
	}
	home := os.Getenv("HOME")
	if u, err := user.Current(); home == "" && err == nil {
		home = u.HomeDir // init systems set no HOME
	}
	if !filepath.IsAbs(home) {
		return ""
	}
	return filepath.Join(home, ".local", "state", "quotaproxy")
}

// defaultDataDir names a folder after the proxy's address, which no other proxy
// on the host can have and which a restart keeps.
func (s *Server) defaultDataDir() (string, error) {
	address, prefix := s.Config.Listen, ""
	if s.Config.WatchOnly() {
		address, prefix = s.Config.Admin.Listen, "watch-"
	}
	if path, isSocket := strings.CutPrefix(address, "unix://"); isSocket {
		address, _ = filepath.Abs(path) // with no working directory, listening fails too
	} else if _, port, _ := net.SplitHostPort(address); strings.Trim(port, "0") == "" {
		return "", errors.New("the proxy has no fixed address to name a directory after: set data_dir")
	}
	if s.StateDir == "" {
		return "", errNoStateDir
	}
	return filepath.Join(s.StateDir, prefix+url.PathEscape(address)), nil
}
