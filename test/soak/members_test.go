//go:build e2e

package soak

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

const memberLag = 1200 * time.Millisecond

// memberID returns the id of the member that answers a client.
func (r *round) memberID(client *clientv3.Client) (id uint64) {
	etcdtest.Eventually(r, "a member's status", func() error {
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		status, err := pb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
		id = status.GetHeader().GetMemberId()
		return err
	})
	return id
}

// members returns the member that the steady proxy uses, and another.
func (r *round) members() (inUse, other *harness.Member) {
	all, id := r.cluster.Members, r.memberID(r.steady.client)
	i := slices.IndexFunc(all, func(m *harness.Member) bool { return r.memberID(m.Client) == id })
	return all[i], all[(i+1)%len(all)]
}

// leave begins a fault of the member that the steady proxy uses, and requires
// that the proxy serves from another while the fault lasts.
func (r *round) leave(m *harness.Member, begin func()) {
	id := r.memberID(m.Client)
	began := time.Now()
	begin()
	etcdtest.Eventually(r, "the proxy to leave "+m.Name, func() error {
		if r.memberID(r.steady.client) == id {
			return errors.New("it has not")
		}
		return nil
	})
	r.Logf("the proxy left %s within %s", m.Name, time.Since(began).Round(time.Millisecond))
	r.press()
}

func (r *round) lagMember() {
	m, other := r.members()
	// A leader that lags slows every member alike, and none would be better.
	etcdtest.Eventually(r, "another leader than "+m.Name, func() error {
		if r.cluster.Leader() != m {
			return nil
		}
		ctx, cancel := context.WithTimeout(r.Context(), etcdtest.Patience)
		defer cancel()
		_, err := m.Client.MoveLeader(ctx, r.memberID(other.Client))
		return errors.Join(errors.New("it led"), err)
	})
	defer r.cluster.Lag(m, 0)
	r.leave(m, func() { r.cluster.Lag(m, memberLag) })
}

func (r *round) freezeMember() {
	m, _ := r.members()
	defer m.Thaw()
	r.leave(m, m.Freeze)
}

// restartEtcd kills every member, and calls prepare on each before any starts.
func (r *round) restartEtcd(prepare func(*harness.Member)) {
	for _, step := range []func(*harness.Member){(*harness.Member).Kill, prepare, (*harness.Member).Launch, (*harness.Member).WaitReady} {
		for _, m := range r.cluster.Members {
			step(m)
		}
	}
}
