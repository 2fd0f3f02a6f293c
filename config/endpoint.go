package config

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// Endpoint is where one member of etcd listens.
type Endpoint struct {
	// Scheme is "http", "https", "unix" or "unixs", or empty for a bare host:port.
	Scheme string
	// Network and Address are as net.Dial takes them.
	Network, Address string
}

// Not quoted, since the URL may hold a password.
var errUserInURL = errors.New("a URL cannot carry a user: see etcd.username")

// ParseEndpoint reads an entry of etcd.endpoints or --endpoints.
func ParseEndpoint(text string) (Endpoint, error) {
	scheme, rest, found := strings.Cut(text, "://")
	if !found {
		scheme, rest = "", text
	}
	address := strings.TrimSuffix(rest, "/")
	host, port, err := net.SplitHostPort(address)
	number, badPort := strconv.ParseUint(port, 10, 16)
	var cause string
	switch unix := scheme == "unix" || scheme == "unixs"; {
	case unix && strings.Trim(rest, "/") == "":
		cause = "the socket has no path"
	case unix:
		return Endpoint{scheme, "unix", rest}, nil
	case strings.Contains(text, "@"):
		return Endpoint{}, errUserInURL
	case scheme != "" && scheme != "http" && scheme != "https":
		cause = "the scheme must be http, https, unix or unixs"
	case err != nil || host == "" || strings.ContainsAny(host, "/ "):
		cause = "want host:port"
	case badPort != nil || number == 0:
		cause = fmt.Sprintf("%q is not a port", port)
	default:
		return Endpoint{scheme, "tcp", address}, nil
	}
	return Endpoint{}, fmt.Errorf("%q is not a URL like https://etcd:2379 or unix://PATH: %s", text, cause)
}
