package database

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

const smallQuota = 4 << 20

func withSmallQuota(cfg *embed.Config) { cfg.QuotaBackendBytes = smallQuota }

func newSampler(t testing.TB, client upstream.Client) *Sampler {
	s := NewSampler(dial(t, client), func() int64 { return smallQuota })
	t.Cleanup(s.Close)
	return s
}

func await(t testing.TB, s *Sampler, what string, holds func(accounting.Database) bool) (db accounting.Database) {
	t.Helper()
	etcdtest.Eventually(t, what, func() error {
		if db = s.Sample(t.Context()); !holds(db) {
			return fmt.Errorf("%+v", db)
		}
		return nil
	})
	return db
}

// fresh holds if exactly the named members answered.
func fresh(names ...string) func(accounting.Database) bool {
	return func(db accounting.Database) bool {
		var got []string
		for _, m := range db.Members {
			if !m.Old {
				got = append(got, m.Name)
			}
		}
		return slices.Equal(got, names)
	}
}

// startWithLink starts three members. The last has half the quota, and advertises link.
func startWithLink(t testing.TB) (members []*etcdtest.Etcd, link *etcdtest.Link) {
	members = etcdtest.StartCluster(t, withSmallQuota, func(cfg *embed.Config) {
		if cfg.Name == "etcd-2" {
			link = etcdtest.NewLink(t, cfg.ListenClientUrls[0].String())
			cfg.AdvertiseClientUrls = []url.URL{{Scheme: "http", Host: strings.TrimPrefix(link.URL, "http://")}}
			cfg.QuotaBackendBytes = smallQuota / 2
		}
	})
	return members, link
}

func TestSamplesEveryMemberFromOneEndpoint(t *testing.T) {
	members, link := startWithLink(t)
	_, err := members[0].Client.Do(t.Context(), etcdtest.Put("/k", 200_000))
	must(t, err)
	s := newSampler(t, at(members[0].URL))
	db := await(t, s, "all members to show the put", func(db accounting.Database) bool {
		return fresh("etcd-0", "etcd-1", "etcd-2")(db) && !slices.ContainsFunc(db.Members, func(m accounting.Member) bool { return m.InUse < 200_000 })
	})
	if m, _ := db.Fullest(); db.Err != nil || db.Members[0].Quota != smallQuota || m.Name != "etcd-2" {
		t.Errorf("the fullest is %s in %+v", m.Name, db)
	}

	for _, fault := range []func(){link.Freeze, link.Cut} {
		before := await(t, s, "all members", fresh("etcd-0", "etcd-1", "etcd-2")).Members[2]
		fault()
		db = await(t, s, "the other two", fresh("etcd-0", "etcd-1"))
		if m := db.Members[2]; m.Size != before.Size || m.InUse != before.InUse || !m.Asked.Equal(before.Asked) || m.Err == nil || db.Err != nil {
			t.Errorf("a silent member was %+v, and is now in %+v", before, db)
		}
		link.Resume()
	}

	await(t, s, "all members", fresh("etcd-0", "etcd-1", "etcd-2"))
	members[0].Stop()
	await(t, s, "the members that no endpoint names", fresh("etcd-1", "etcd-2"))
}

func TestFindsTheCompactRevision(t *testing.T) {
	etcd := etcdtest.Start(t)
	put := func(n int) {
		for range n {
			_, err := etcd.Client.Put(t.Context(), "/k", "v")
			must(t, err)
		}
	}
	put(100)
	s := newSampler(t, at(etcd.URL))
	if db := await(t, s, "an answer", fresh("default")); db.Compacted != 0 || !db.CompactedAt.IsZero() {
		t.Errorf("never compacted: %+v", db)
	}
	for _, revision := range []int64{2, 3, 57, 100, 101} {
		_, err := etcd.Client.Compact(t.Context(), revision)
		must(t, err)
		if db := await(t, s, "an answer", fresh("default")); db.Compacted != revision || db.CompactedAt.IsZero() {
			t.Errorf("compacted to %d: %+v", revision, db)
		}
	}
	if db := await(t, newSampler(t, at(etcd.URL)), "an answer", fresh("default")); db.Compacted != 101 || !db.CompactedAt.IsZero() {
		t.Errorf("compacted before the first sample: %+v", db)
	}

	etcd.Stop()
	db := await(t, s, "an error", func(db accounting.Database) bool { return db.Err != nil })
	if m, ok := db.Fullest(); !ok || !m.Old || m.Size == 0 || db.Compacted != 101 || !strings.Contains(db.Err.Error(), etcd.URL) {
		t.Errorf("with etcd down: %+v", db)
	}
	must(t, os.RemoveAll(etcd.Config.Dir))
	etcd.Restart()
	await(t, s, "a wiped etcd to be uncompacted", func(db accounting.Database) bool { return db.Err == nil && db.Compacted == 0 })
}

func TestSamplesWithALoginAndSeesAlarms(t *testing.T) {
	etcd := etcdtest.Start(t)
	ctx, c := t.Context(), etcd.Client
	status, err := c.Status(ctx, etcd.URL)
	must(t, err)
	_, err = pb.NewMaintenanceClient(c.ActiveConnection()).Alarm(ctx,
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: status.Header.MemberId, Alarm: pb.AlarmType_NOSPACE})
	must(t, err)
	_, add := c.UserAdd(ctx, "root", "secret")
	_, grant := c.UserGrantRole(ctx, "root", "root")
	_, enable := c.AuthEnable(ctx)
	must(t, errors.Join(add, grant, enable))

	s := newSampler(t, upstream.Client{Endpoints: []string{etcd.URL}, Username: "root", Password: "secret"})
	if db := await(t, s, "an answer", fresh("default")); !slices.Equal(db.Alarms, []string{"NOSPACE"}) {
		t.Errorf("%+v", db)
	}
}

func TestShowsItsCertificateToEveryMember(t *testing.T) {
	ca := certtest.NewCA(t)
	pair := ca.Issue("quotaproxy")
	members := etcdtest.StartCluster(t, func(cfg *embed.Config) {
		cfg.ListenClientUrls[0].Scheme, cfg.AdvertiseClientUrls[0].Scheme = "https", "https"
		cfg.ClientTLSInfo = transport.TLSInfo{CertFile: pair.CertFile, KeyFile: pair.KeyFile, TrustedCAFile: ca.File, ClientCertAuth: true}
	})
	s := newSampler(t, upstream.Client{Endpoints: []string{members[0].URL}, CAFile: ca.File, CertFile: pair.CertFile, KeyFile: pair.KeyFile})
	await(t, s, "all members", fresh("etcd-0", "etcd-1", "etcd-2"))
}

func BenchmarkSample(b *testing.B) {
	members, link := startWithLink(b)
	s := newSampler(b, at(members[0].URL))
	await(b, s, "all members", fresh("etcd-0", "etcd-1", "etcd-2"))
	measure := func(b *testing.B) {
		var slowest time.Duration
		for b.Loop() {
			began := time.Now()
			s.Sample(b.Context())
			slowest = max(slowest, time.Since(began))
		}
		b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
	}
	b.Run("healthy", measure)
	link.Freeze()
	b.Run("one-frozen", measure)
}
