// Package config is the schema of quotaproxy's configuration file, and loads
// and validates it.
//
// A rule is one entry under "quotas": it selects keys and gives limits. A
// group is the keys that share one limit. The size of a key is the length of
// the key plus that of its value.
//
// Every type here marshals to YAML and JSON that Parse reads back.
package config

import (
	"encoding/json"
	"strings"
	"time"
)

// version is the newest version of the file's format that this build reads.
const version = 1

// Config is the whole configuration. Start from Default, Load or Parse.
type Config struct {
	// Listen is host:port, unix://PATH, or "off" to watch etcd with no client port.
	Listen string `json:"listen" yaml:"listen"`
	// AdvertiseURLs is what MemberList shows. Empty means Listen.
	AdvertiseURLs []string  `json:"advertise_urls,omitempty" yaml:"advertise_urls,omitempty,flow"`
	TLS           ServerTLS `json:"tls,omitzero" yaml:"tls,omitempty"`
	// DataDir holds the checkpoint. "off" means none, and empty a folder under $XDG_STATE_HOME.
	DataDir string `json:"data_dir,omitempty" yaml:"data_dir,omitempty"`
	// Replicas is how many proxies carry writes to this etcd. With 0, each proxy
	// learns from its watch whether it is alone.
	Replicas int `json:"replicas" yaml:"replicas"`
	// WhenStale is "estimate", "allow" or "reject".
	WhenStale string `json:"when_stale" yaml:"when_stale"`
	// AuditInterval is the time between checks of the ledger against a scan. 0 means never.
	AuditInterval time.Duration `json:"audit_interval" yaml:"audit_interval"`
	// ShutdownTimeout is how long calls in flight get to finish.
	ShutdownTimeout time.Duration `json:"shutdown_timeout" yaml:"shutdown_timeout"`
	Limits          Limits        `json:"limits" yaml:"limits"`
	Admin           Admin         `json:"admin" yaml:"admin"`
	Log             Log           `json:"log" yaml:"log"`
	Etcd            Etcd          `json:"etcd" yaml:"etcd"`
	Database        Database      `json:"database,omitzero" yaml:"database,omitempty"`
	Quotas          []Rule        `json:"quotas,omitempty" yaml:"quotas,omitempty"`
	// APIServer is nil unless labels, Events, ResourceQuotas or the webhook are wanted.
	APIServer *APIServer `json:"apiserver,omitempty" yaml:"apiserver,omitempty"`
}

// ServerTLS secures a listener. With no CertFile it serves plain text; with a
// ClientCAFile it demands a certificate of every client.
type ServerTLS struct {
	CertFile     string `json:"cert_file,omitempty" yaml:"cert_file,omitempty"`
	KeyFile      string `json:"key_file,omitempty" yaml:"key_file,omitempty"`
	ClientCAFile string `json:"client_ca_file,omitempty" yaml:"client_ca_file,omitempty"`
}

// Limits bounds what clients can ask of the proxy itself.
type Limits struct {
	MaxConnections int `json:"max_connections" yaml:"max_connections"`
	// MaxStreams is per connection.
	MaxStreams int `json:"max_streams" yaml:"max_streams"`
	// MaxCalls is for the open calls and streams of all connections.
	MaxCalls int `json:"max_calls" yaml:"max_calls"`
	// MaxReplyMemory is for all replies that clients have yet to read.
	MaxReplyMemory  Size `json:"max_reply_memory" yaml:"max_reply_memory"`
	MaxRequestBytes Size `json:"max_request_bytes" yaml:"max_request_bytes"`
	MaxTxnDepth     int  `json:"max_txn_depth" yaml:"max_txn_depth"`
}

// Admin is the read-only HTTP listener.
type Admin struct {
	Listen string    `json:"listen" yaml:"listen"`
	TLS    ServerTLS `json:"tls,omitzero" yaml:"tls,omitempty"`
	Pprof  bool      `json:"pprof,omitempty" yaml:"pprof,omitempty"`
	// MaxGroupSeries is how many groups, fullest first, get metrics of their own.
	MaxGroupSeries int `json:"max_group_series" yaml:"max_group_series"`
}

// Log says what is logged and how.
type Log struct {
	// Level is "debug", "info", "warn" or "error".
	Level string `json:"level" yaml:"level"`
	// Format is "json" or "console".
	Format string `json:"format" yaml:"format"`
}

// Etcd says how to reach etcd. TLS, Username and PasswordFile are the proxy's
// own identity, which it uses for accounting.
type Etcd struct {
	Endpoints    []string  `json:"endpoints" yaml:"endpoints,flow"`
	TLS          ClientTLS `json:"tls,omitzero" yaml:"tls,omitempty"`
	Username     string    `json:"username,omitempty" yaml:"username,omitempty"`
	PasswordFile string    `json:"password_file,omitempty" yaml:"password_file,omitempty"`
	Forward      Forward   `json:"forward,omitzero" yaml:"forward,omitempty"`
}

// ClientTLS secures connections to etcd. With no CAFile the system's roots apply.
type ClientTLS struct {
	CAFile   string `json:"ca_file,omitempty" yaml:"ca_file,omitempty"`
	CertFile string `json:"cert_file,omitempty" yaml:"cert_file,omitempty"`
	KeyFile  string `json:"key_file,omitempty" yaml:"key_file,omitempty"`
}

// Forward says who clients' calls are to etcd.
type Forward struct {
	// Identity is "none", "shared" or "client". Empty means "none".
	Identity string `json:"identity,omitempty" yaml:"identity,omitempty"`
	// CertFile and KeyFile name a certificate with no CN, for "none".
	CertFile string `json:"cert_file,omitempty" yaml:"cert_file,omitempty"`
	KeyFile  string `json:"key_file,omitempty" yaml:"key_file,omitempty"`
	// CertsDir holds a CN.crt and CN.key for each client, for "client".
	CertsDir string `json:"certs_dir,omitempty" yaml:"certs_dir,omitempty"`
}

// APIServer connects the proxy to the Kubernetes API of one cluster.
type APIServer struct {
	// Rule is the per-namespace rule whose limits ResourceQuotas may set. Empty means none.
	Rule string `json:"rule,omitempty" yaml:"rule,omitempty"`
	// Kubeconfig is a path. Empty means in-cluster.
	Kubeconfig string `json:"kubeconfig,omitempty" yaml:"kubeconfig,omitempty"`
	// MaxBytes and MaxKeys are the most a ResourceQuota may grant. Nil means the file's limit.
	MaxBytes *Size   `json:"max_bytes,omitempty" yaml:"max_bytes,omitempty"`
	MaxKeys  *int64  `json:"max_keys,omitempty" yaml:"max_keys,omitempty"`
	Webhook  Webhook `json:"webhook,omitzero" yaml:"webhook,omitempty"`
}

// Webhook is the validating admission webhook. With no Listen it is off.
type Webhook struct {
	Listen   string `json:"listen,omitempty" yaml:"listen,omitempty"`
	CertFile string `json:"cert_file,omitempty" yaml:"cert_file,omitempty"`
	KeyFile  string `json:"key_file,omitempty" yaml:"key_file,omitempty"`
}

// Default returns the configuration of an empty file.
func Default() *Config {
	return &Config{
		Listen:          "127.0.0.1:23790",
		WhenStale:       "estimate",
		AuditInterval:   6 * time.Hour,
		ShutdownTimeout: 10 * time.Second,
		Limits:          Limits{MaxConnections: 50000, MaxStreams: 10000, MaxCalls: 100000, MaxReplyMemory: 256 << 20, MaxRequestBytes: 64 << 20, MaxTxnDepth: 128},
		Admin:           Admin{Listen: "127.0.0.1:23791", MaxGroupSeries: 2000},
		Log:             Log{Level: "info", Format: "json"},
		Etcd:            Etcd{Endpoints: []string{"http://127.0.0.1:2379"}},
	}
}

// WatchOnly reports whether Listen is "off". The proxy is then in nobody's path.
func (c *Config) WatchOnly() bool { return IsOff(c.Listen) }

// IsOff reports whether the value of Listen or DataDir is "off".
func IsOff(value string) bool { return strings.EqualFold(value, "off") }

// MarshalJSON writes durations as the file does, not as nanoseconds.
func (c Config) MarshalJSON() ([]byte, error) {
	type plain Config
	return json.Marshal(struct {
		plain
		AuditInterval   string `json:"audit_interval"`
		ShutdownTimeout string `json:"shutdown_timeout"`
	}{plain(c), c.AuditInterval.String(), c.ShutdownTimeout.String()})
}
