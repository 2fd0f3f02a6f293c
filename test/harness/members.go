package harness

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// EarlyEtcd is the release that kubeadm 1.34 installs. With auth on it gives its
// status only to root, and defragmenting it is not safe.
const EarlyEtcd = "3.6.4"

// WithVersion runs that version of etcd, whichever one is under test.
func WithVersion(version string) EtcdOption {
	return func(m *Member) { m.version = version }
}

// AddLearner adds a learner to the cluster of m, through a client that may do
// so. It does not start it: call Launch for that.
func (m *Member) AddLearner(t testing.TB, admin *clientv3.Client, name string, options ...EtcdOption) *Member {
	t.Helper()
	learner := newMember(t, name, append(options, WithFlags("--initial-cluster-state=existing")))
	learner.initialCluster = m.initialCluster + "," + name + "=" + learner.PeerURL
	etcdtest.Eventually(t, "etcd to take a learner", func() error {
		_, err := admin.MemberAddAsLearner(context.Background(), []string{learner.PeerURL})
		return err
	})
	return learner
}

// EnableAuth adds root, and a user reader who may read every key. Both have the
// given password. It returns root's client.
func (m *Member) EnableAuth(t testing.TB, password string) *clientv3.Client {
	t.Helper()
	for _, args := range [][]string{
		{"user", "add", "root:" + password}, {"user", "grant-role", "root", "root"},
		{"user", "add", "reader:" + password}, {"role", "add", "reader"}, {"user", "grant-role", "reader", "reader"},
		{"role", "grant-permission", "reader", "read", "", "--from-key"}, {"auth", "enable"},
	} {
		Etcdctl(t, m.URL, args...).OK()
	}
	return Client(t, clientv3.Config{Endpoints: []string{m.URL}, Username: "root", Password: password})
}
