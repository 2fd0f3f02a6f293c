package server

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// checkStartable fails if a start would fail on a file or an address that next names.
// Those settings wait for a restart, so a mistake in one would otherwise pass the
// reload, and show weeks later as an outage.
//
// It passes over what has not changed since previous: a certificate that is just
// being replaced must not hold up an edit of the rules.
func checkStartable(previous, next *config.Config) error {
	if !reflect.DeepEqual(previous.Etcd, next.Etcd) {
		etcd, err := upstream.Open(next.Etcd, zap.NewNop())
		if err != nil {
			return err
		}
		_ = etcd.Close()
	}
	before := portsOf(previous)
	for i, p := range portsOf(next) {
		if p == before[i] || p.address == "" || config.IsOff(p.address) {
			continue
		}
		_, err := listener.TLS(p.tls, zap.NewNop())
		if err := cmp.Or(err, checkAddress(p.address)); err != nil {
			return fmt.Errorf("the %s listener could not start: %w", p.name, err)
		}
	}
	return nil
}

// port is the settings of one listener.
type port struct {
	name, address string
	tls           config.ServerTLS
}

func portsOf(c *config.Config) [3]port {
	var hook config.Webhook
	if c.APIServer != nil {
		hook = c.APIServer.Webhook
	}
	return [...]port{
		{"client", c.Listen, c.TLS},
		{"admin", c.Admin.Listen, c.Admin.TLS},
		{"webhook", hook.Listen, config.ServerTLS{CertFile: hook.CertFile, KeyFile: hook.KeyFile}},
	}
}

// checkAddress tries the host or the directory. The address itself may be held by this very proxy.
func checkAddress(address string) error {
	if path, isSocket := strings.CutPrefix(address, "unix://"); isSocket {
		_, err := os.Stat(filepath.Dir(path))
		return err
	}
	host, _, _ := net.SplitHostPort(address) // it has been validated
	l, err := listener.Listen(net.JoinHostPort(host, "0"))
	if err != nil {
		return err
	}
	return l.Close()
}
