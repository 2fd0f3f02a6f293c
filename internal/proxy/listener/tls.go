package listener

import (
	"crypto/tls"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/proxy/certfile"
)

// TLS returns a server's TLS settings, or nil if cfg names no certificate. Each
// handshake uses what the files hold at that moment. With a client CA, every
// client must present a certificate that it signed.
//
// To change NextProtos, set it on the result itself before serving: with a
// client CA, handshakes do not see changes made to a clone.
func TLS(cfg config.ServerTLS, log *zap.Logger) (*tls.Config, error) {
	if cfg.CertFile == "" && cfg.KeyFile == "" {
		if cfg.ClientCAFile != "" {
			return nil, errors.New("client_ca_file needs cert_file and key_file")
		}
		return nil, nil
	}
	pair, err := certfile.LoadPair(cfg.CertFile, cfg.KeyFile, nil, log)
	if err != nil {
		return nil, fmt.Errorf("cert_file and key_file: %w", err)
	}
	server := &tls.Config{
		MinVersion: tls.VersionTLS12,
		// gRPC clients offer only h2, so this order leaves HTTP/2 to them.
		NextProtos:     []string{"http/1.1", "h2"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.Current(), nil },
	}
	if cfg.ClientCAFile == "" {
		return server, nil
	}

	pool, err := certfile.LoadPool(cfg.ClientCAFile, log)
	if err != nil {
		return nil, fmt.Errorf("client_ca_file: %w", err)
	}
	server.ClientAuth = tls.RequireAndVerifyClientCert
	server.ClientCAs = pool.Current()
	// A resumed session would skip the check against today's CAs.
	server.SessionTicketsDisabled = true
	server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		now := server.Clone()
		now.ClientCAs = pool.Current()
		return now, nil
	}
	return server, nil
}
