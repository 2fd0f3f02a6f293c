package listener_test

import (
	"crypto/tls"
	"io"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

// serveEcho returns the address of a TLS server that sends back what it reads.
func serveEcho(t *testing.T, files config.ServerTLS) string {
	cfg, err := listener.TLS(files, zap.NewNop())
	must(t, err)
	l, err := tls.Listen("tcp", "127.0.0.1:0", cfg)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return l.Addr().String()
}

func echo(conn *tls.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

// connect also echoes: in TLS 1.3 a refusal comes after the client's handshake.
func connect(t *testing.T, address string, cfg *tls.Config) (*tls.Conn, error) {
	conn, err := tls.Dial("tcp", address, cfg)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn, echo(conn)
}

func TestTLSSettings(t *testing.T) {
	if cfg, err := listener.TLS(config.ServerTLS{}, zap.NewNop()); cfg != nil || err != nil {
		t.Errorf("with no files: %v, %v", cfg, err)
	}
	ca := certtest.NewCA(t)
	pair := ca.Issue("server")
	for want, files := range map[string]config.ServerTLS{
		"needs cert_file":         {ClientCAFile: ca.File},
		"given together":          {CertFile: pair.CertFile},
		"client_ca_file: open /n": {CertFile: pair.CertFile, KeyFile: pair.KeyFile, ClientCAFile: "/no/such/file"},
	} {
		if _, err := listener.TLS(files, zap.NewNop()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWhoMayConnect(t *testing.T) {
	ca := certtest.NewCA(t)
	pair := ca.Issue("server")
	address := serveEcho(t, config.ServerTLS{CertFile: pair.CertFile, KeyFile: pair.KeyFile, ClientCAFile: ca.File})

	good := ca.ClientTLS(ca.Issue("a"))
	good.NextProtos = []string{"h2"}
	conn, err := connect(t, address, good)
	must(t, err)
	if got := conn.ConnectionState().NegotiatedProtocol; got != "h2" {
		t.Errorf("a gRPC client got the protocol %q", got)
	}

	old := ca.ClientTLS(ca.Issue("a"))
	old.MinVersion, old.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	for name, cfg := range map[string]*tls.Config{
		"no certificate": ca.ClientTLS(nil),
		"another CA":     ca.ClientTLS(certtest.NewCA(t).Issue("a")),
		"TLS 1.1":        old,
	} {
		if _, err := connect(t, address, cfg); err == nil {
			t.Errorf("a client with %s connected", name)
		}
	}
}

func TestRotationKeepsConnections(t *testing.T) {
	oldCA, newCA := certtest.NewCA(t), certtest.NewCA(t)
	pair := oldCA.Issue("first")
	address := serveEcho(t, config.ServerTLS{CertFile: pair.CertFile, KeyFile: pair.KeyFile, ClientCAFile: oldCA.File})
	oldClient := oldCA.ClientTLS(oldCA.Issue("a"))
	oldClient.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	open, err := connect(t, address, oldClient)
	must(t, err)

	oldCA.Issue("second").CopyTo(pair.CertFile, pair.KeyFile)
	newCA.CopyTo(oldCA.File)
	conn, err := connect(t, address, oldCA.ClientTLS(newCA.Issue("a")))
	must(t, err)
	if got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; got != "second" {
		t.Errorf("the server presents %q", got)
	}
	if _, err := connect(t, address, oldClient); err == nil {
		t.Error("a client of the removed CA connected")
	}
	must(t, echo(open))
}
