package harness

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// Member is one etcd process.
type Member struct {
	*Process
	Name    string
	URL     string           // for clients
	PeerURL string           // as advertised
	DataDir string           // Restart uses what this names then
	Flags   []string         // further flags; Restart uses what this holds then
	Client  *clientv3.Client // direct; with TLS, its certificate has the CN root

	version        string
	ca             *certtest.CA
	server         *certtest.Pair
	listenPeerURL  string
	initialCluster string
}

// EtcdOption changes how members start.
type EtcdOption func(*Member)

// WithFlags adds flags to etcd's command line.
func WithFlags(flags ...string) EtcdOption {
	return func(m *Member) { m.Flags = append(m.Flags, flags...) }
}

// WithTLS serves clients over TLS, with a certificate from ca.
func WithTLS(ca *certtest.CA) EtcdOption {
	return func(m *Member) {
		m.ca, m.server = ca, ca.Issue("")
		m.URL = strings.Replace(m.URL, "http://", "https://", 1)
	}
}

// WithClientCertAuth is WithTLS, and also requires a certificate from ca, whose
// CN is the user once auth is enabled.
func WithClientCertAuth(ca *certtest.CA) EtcdOption {
	return func(m *Member) {
		WithTLS(ca)(m)
		WithFlags("--client-cert-auth", "--trusted-ca-file="+ca.File)(m)
	}
}

// StartEtcd runs a cluster of one member and waits until it serves.
func StartEtcd(t testing.TB, options ...EtcdOption) *Member {
	t.Helper()
	m := newMember(t, "etcd", options)
	m.initialCluster = m.Name + "=" + m.PeerURL
	// Alone, it has nobody to lose an election to, and starts sooner this way.
	m.Flags = append([]string{"--heartbeat-interval=20", "--election-timeout=200"}, m.Flags...)
	m.Restart()
	return m
}

func newMember(t testing.TB, name string, options []EtcdOption) *Member {
	t.Helper()
	m := &Member{
		version: etcdtest.Version(),
		Name:    name,
		URL:     "http://" + etcdtest.FreeAddr(t),
		PeerURL: "http://" + etcdtest.FreeAddr(t),
		DataDir: filepath.Join(t.TempDir(), "data"),
	}
	m.listenPeerURL = m.PeerURL
	for _, option := range options {
		option(m)
	}
	// Made after the directories, so that it is killed before they are removed.
	m.Process = newProcess(t, name)
	var clientTLS *tls.Config
	if m.ca != nil {
		clientTLS = m.ca.ClientTLS(m.ca.Issue("root"))
	}
	m.Client = Client(t, clientv3.Config{Endpoints: []string{m.URL}, TLS: clientTLS})
	return m
}

// Client is etcd's own client, quiet and quick to reconnect, until the test ends.
func Client(t testing.TB, cfg clientv3.Config) *clientv3.Client {
	t.Helper()
	cfg.Logger = zap.NewNop()
	cfg.DialOptions = append(cfg.DialOptions, grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond},
		MinConnectTimeout: 20 * time.Second,
	}))
	client, err := clientv3.New(cfg)
	if err != nil {
		t.Fatalf("connect to %s: %v", cfg.Endpoints, err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Restart kills the member if it is running, starts it on the same addresses,
// and waits until it serves.
func (m *Member) Restart() {
	m.t.Helper()
	m.Launch()
	m.WaitReady()
}

// Launch is Restart without the wait, for a member that cannot make a quorum alone.
func (m *Member) Launch() {
	m.t.Helper()
	m.Kill()
	args := append(m.memberFlags(),
		"--listen-client-urls="+m.URL, "--advertise-client-urls="+m.URL, "--listen-peer-urls="+m.listenPeerURL,
		"--bcrypt-cost=4", "--log-level=warn")
	if m.server != nil {
		args = append(args, "--cert-file="+m.server.CertFile, "--key-file="+m.server.KeyFile)
	}
	m.start(etcdtest.ProgramOf(m.t, m.version, "etcd"), append(args, m.Flags...), nil)
}

// memberFlags are those that etcd and "etcdutl snapshot restore" must agree on.
func (m *Member) memberFlags() []string {
	return []string{"--name=" + m.Name, "--data-dir=" + m.DataDir, "--initial-cluster=" + m.initialCluster, "--initial-advertise-peer-urls=" + m.PeerURL}
}

// Restore kills the member and gives it a new data directory made from a
// snapshot file. flags are etcdutl's, such as --bump-revision. Restart follows.
func (m *Member) Restore(snapshot string, flags ...string) {
	m.t.Helper()
	m.Kill()
	m.DataDir += "+"
	Etcdutl(m.t, append(append([]string{"snapshot", "restore", snapshot}, m.memberFlags()...), flags...)...).OK()
}

// WaitReady waits until the member serves a linearizable read.
func (m *Member) WaitReady() {
	m.t.Helper()
	m.await("to serve", func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_, err := m.Client.Get(ctx, "ready", clientv3.WithCountOnly())
		if errors.Is(err, rpctypes.ErrUserEmpty) || errors.Is(err, rpctypes.ErrPermissionDenied) {
			return nil
		}
		return err
	})
}

// leads reports whether the member believes that it is the leader.
func (m *Member) leads() (bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s, err := pb.NewMaintenanceClient(m.Client.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return false, fmt.Errorf("status of %s: %w", m.Name, err)
	}
	return s.Leader == s.Header.MemberId, nil
}
