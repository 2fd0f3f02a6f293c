//go:build e2e

package database

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// These tests need processes, since embedded members all share one set of metrics.

func quotaFlag(bytes int64) string { return fmt.Sprint("--quota-backend-bytes=", bytes) }

func asReader(etcd *harness.Member) upstream.Client {
	return upstream.Client{Endpoints: []string{etcd.URL}, Username: "reader", Password: "secret"}
}

func hasQuota(quota int64) func(accounting.Database) bool {
	return func(db accounting.Database) bool {
		return db.Err == nil && len(db.Members) == 1 && !db.Members[0].Old && db.Members[0].Quota == quota
	}
}

// The sampler is configured with smallQuota throughout.
func TestEtcdsOwnQuotaWins(t *testing.T) {
	t.Parallel()
	for _, version := range []string{etcdtest.Version(), harness.EarlyEtcd} {
		etcd := harness.StartEtcd(t, harness.WithVersion(version))
		s := newSampler(t, at(etcd.URL))
		await(t, s, "the default quota", hasQuota(defaultQuota))
		for flag, want := range map[int64]int64{3 * smallQuota: 3 * smallQuota, -1: smallQuota} {
			etcd.Flags = append(etcd.Flags, quotaFlag(flag))
			etcd.Restart()
			if db := await(t, s, "an answer", fresh("etcd")); !hasQuota(want)(db) {
				t.Errorf("etcd %s restarted with a quota of %d: %+v", version, flag, db)
			}
		}
	}
}

func TestSamplesAnEtcdThatAnswersOnlyRoot(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, harness.WithVersion(harness.EarlyEtcd), harness.WithFlags(quotaFlag(2*smallQuota)))
	ctx, root := t.Context(), etcd.EnableAuth(t, "secret")
	if _, err := pb.NewMaintenanceClient(dial(t, asReader(etcd)).Own()).Status(ctx, &pb.StatusRequest{}); !forbidden(err) {
		t.Fatalf("a reader's Status: %v", err)
	}
	put, err := root.Do(ctx, etcdtest.Put("/k", 200_000))
	must(t, err)
	_, err = root.Compact(ctx, put.Put().Header.Revision)
	must(t, err)
	_, err = pb.NewMaintenanceClient(root.ActiveConnection()).Alarm(ctx,
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: put.Put().Header.MemberId, Alarm: pb.AlarmType_NOSPACE})
	must(t, err)

	await(t, newSampler(t, asReader(etcd)), "what root sees", func(db accounting.Database) bool {
		want, err := pb.NewMaintenanceClient(root.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
		must(t, err)
		return hasQuota(2*smallQuota)(db) && db.Members[0].Size == want.DbSize && db.Members[0].InUse == want.DbSizeInUse &&
			db.Compacted == want.Header.Revision && slices.Equal(db.Alarms, []string{"NOSPACE"})
	})
}

func TestSaysWhyItIsBlindWithoutMetrics(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]string{"3.5": "set database.quota", harness.EarlyEtcd: "etcdctl user grant-role reader root"} {
		etcd := harness.StartEtcd(t, harness.WithVersion(version), harness.WithFlags("--listen-client-http-urls=http://"+etcdtest.FreeAddr(t)))
		etcd.EnableAuth(t, "secret")
		s := NewSampler(dial(t, asReader(etcd)), func() int64 { return 0 })
		t.Cleanup(s.Close)
		await(t, s, "the cause and the remedy", func(db accounting.Database) bool {
			return db.Err != nil && strings.Contains(db.Err.Error(), "/metrics") && strings.Contains(db.Err.Error(), want)
		})
	}
}

func TestSamplesALearnerWithAPassword(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t)
	learner := etcd.AddLearner(t, etcd.Client, "learner", harness.WithFlags(quotaFlag(3*smallQuota)))
	etcd.EnableAuth(t, "secret")
	s := newSampler(t, asReader(etcd))
	await(t, s, "a learner that has not started", func(db accounting.Database) bool {
		return db.Err == nil && slices.ContainsFunc(db.Members, func(m accounting.Member) bool { return errors.Is(m.Err, errNotStarted) })
	})
	learner.Launch()
	await(t, s, "the learner's file", func(db accounting.Database) bool {
		return fresh("etcd", "learner")(db) && db.Members[1].Size > 0 && db.Members[1].Quota == 3*smallQuota
	})
}

// BenchmarkStatus gives the cost of one member's figures, from Status and from its pages.
func BenchmarkStatus(b *testing.B) {
	etcd := harness.StartEtcd(b, harness.WithVersion(harness.EarlyEtcd))
	etcd.EnableAuth(b, "secret")
	for _, user := range []string{"root", "reader"} {
		b.Run(user, func(b *testing.B) {
			c := contact{endpoint: etcd.URL}
			must(b, c.connect(dial(b, upstream.Client{Endpoints: []string{etcd.URL}, Username: user, Password: "secret"})))
			defer c.hangUp()
			for b.Loop() {
				_, err := c.status(b.Context())
				must(b, err)
			}
		})
	}
}
