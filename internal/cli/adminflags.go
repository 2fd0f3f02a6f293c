package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/client/pkg/v3/tlsutil"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

// briefTimeout is for a question that a command can do without.
const briefTimeout = 3 * time.Second

// adminFlags say how to reach a running proxy.
type adminFlags struct {
	address, caFile, certFile, keyFile string

	cmd    *cobra.Command
	config *configFlag
}

func addAdminFlags(cmd *cobra.Command) *adminFlags {
	f, flags := &adminFlags{cmd: cmd, config: addConfigFlag(cmd)}, cmd.Flags()
	flags.StringVar(&f.address, "admin", cmp.Or(os.Getenv("QUOTAPROXY_ADMIN"), config.Default().Admin.Listen), "`URL` or host:port of the proxy's admin listener; also $QUOTAPROXY_ADMIN")
	flags.StringVar(&f.caFile, "admin-cacert", "", "verify the admin listener with this CA `file`")
	flags.StringVar(&f.certFile, "admin-cert", "", "client certificate `file` for the admin listener")
	flags.StringVar(&f.keyFile, "admin-key", "", "client key `file` for the admin listener")
	return f
}

func addConsistentFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("consistent", false, "have the proxy catch up with etcd first, and fail if it cannot")
}

// readConfig takes the address from --config, unless a flag or a variable gives
// one. It returns the certificate file of the listener that it has found.
func (f *adminFlags) readConfig() (serverCert string, _ error) {
	if !f.config.given() {
		return "", nil
	}
	cfg, err := f.config.load()
	if err != nil || f.cmd.Flags().Changed("admin") || os.Getenv("QUOTAPROXY_ADMIN") != "" {
		return "", err
	}
	f.address = listener.Reachable(cfg.Admin.Listen)
	return cfg.Admin.TLS.CertFile, nil
}

// trustOnly makes cfg accept the certificate in file and no other. A configuration
// names no CA for its listener, whose certificate need not be for loopback either.
func trustOnly(cfg *tls.Config, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	block, rest := pem.Decode(text)
	for block != nil && block.Type != "CERTIFICATE" {
		block, rest = pem.Decode(rest)
	}
	if block == nil {
		return fmt.Errorf("%s holds no certificate", file)
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return err
	}
	cfg.RootCAs = x509.NewCertPool()
	cfg.RootCAs.AddCert(leaf)
	if len(leaf.DNSNames) > 0 {
		cfg.ServerName = leaf.DNSNames[0]
	} else if len(leaf.IPAddresses) > 0 {
		cfg.ServerName = leaf.IPAddresses[0].String()
	}
	return nil
}

func (f *adminFlags) client() (*api.Client, error) {
	serverCert, err := f.readConfig()
	if err != nil {
		return nil, err
	}
	if serverCert+f.caFile+f.certFile+f.keyFile == "" {
		return api.NewClient(f.address, nil)
	}
	if strings.HasPrefix(f.address, "http://") {
		return nil, errors.New("--admin-cacert, --admin-cert and --admin-key need an https:// URL in --admin")
	}
	if (f.certFile == "") != (f.keyFile == "") {
		return nil, errors.New("--admin-cert and --admin-key go together")
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.caFile != "" {
		if cfg.RootCAs, err = tlsutil.NewCertPool([]string{f.caFile}); err != nil {
			return nil, fmt.Errorf("--admin-cacert: %w", err)
		}
	} else if serverCert != "" {
		if err := trustOnly(cfg, serverCert); err != nil {
			return nil, fmt.Errorf("admin.tls.cert_file: %w; or give --admin-cacert", err)
		}
	}
	if f.certFile != "" {
		cert, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
		if err != nil {
			return nil, fmt.Errorf("--admin-cert and --admin-key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return api.NewClient(f.address, cfg)
}

// completeGroup offers the names of the running proxy's groups.
func (f *adminFlags) completeGroup(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	client, err := f.client()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), briefTimeout)
	defer cancel()
	usage, _ := client.Usage(ctx, "", false) // with no proxy there is nothing to offer
	var names []cobra.Completion
	for _, g := range usage.Groups {
		if strings.HasPrefix(g.Name, typed) {
			names = append(names, g.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
