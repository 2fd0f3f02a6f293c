//go:build e2e

// Package flood tries to fill a small etcd from inside the limits.
package flood

import (
	"context"
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/server"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

type rig struct {
	*testing.T
	etcd    *etcdtest.Etcd
	quota   int64
	servers []*server.Server
	loud    []*clientv3.Client // one for each replica
	quiet   *clientv3.Client
	written int // by the neighbour
}

// start gives each tenant a hard limit that no flood here reaches.
func start(t *testing.T, quota int64, replicas int, mode string) *rig {
	r := &rig{T: t, quota: quota, etcd: etcdtest.Start(t, func(cfg *embed.Config) { cfg.QuotaBackendBytes = quota })}
	for range replicas {
		cfg, err := config.Parse(fmt.Appendf(nil, `
replicas: %d
database: {mode: %s}
quotas:
  - {name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: 1GiB}
  - {name: all-tenants, prefixes: ["/t/"]}
  - {name: namespaces, kubernetes: {per: namespace}, mode: hard, max_bytes: 1GiB}`, replicas, mode))
		r.check(err)
		cfg.Listen, cfg.Admin.Listen, cfg.Etcd.Endpoints = "127.0.0.1:0", "127.0.0.1:0", []string{r.etcd.URL}
		s, err := server.Start(server.Options{Config: cfg})
		r.check(err)
		t.Cleanup(s.Stop)
		r.check(s.Enforcer().CatchUp(r.patient()))
		s.Enforcer().Resample(r.patient())
		r.servers, r.loud = append(r.servers, s), append(r.loud, etcdtest.Client(t, "http://"+s.ClientAddr().String()))
	}
	r.quiet = etcdtest.Client(t, "http://"+r.servers[0].ClientAddr().String())
	r.neighbourWrites()
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) patient() context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), etcdtest.Patience)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) do(client *clientv3.Client, op clientv3.Op) {
	r.Helper()
	if _, err := client.Do(r.patient(), op); err != nil {
		r.Fatalf("%.40s: %v; %s", op.KeyBytes(), err, r.file())
	}
}

// neighbourWrites makes the writes that must never be refused.
func (r *rig) neighbourWrites() {
	r.Helper()
	r.written++
	r.do(r.quiet, etcdtest.Put("/t/quiet/state", 100))
	r.do(r.quiet, etcdtest.Put("/registry/minions/node", 100))
	r.do(r.quiet, etcdtest.Put(fmt.Sprint("/t/quiet/", r.written), 100))
}

// heldBack returns how often the brake has refused or paced, or would have.
func (r *rig) heldBack() (n uint64) {
	for _, s := range r.servers {
		report := s.Enforcer().Usage()
		for _, g := range append(report.Groups, report.PseudoGroups...) {
			n += g.Warned + g.Rejected + g.Paced
		}
		n += s.Enforcer().Health().PacedLeases
	}
	return n
}

func (r *rig) compact() {
	r.Helper()
	status, err := r.etcd.Client.Status(r.patient(), r.etcd.URL)
	r.check(err)
	_, err = r.quiet.Compact(r.patient(), status.Header.Revision, clientv3.WithCompactPhysical())
	r.check(err)
}

// commit brings the size that etcd reports up to date. etcd commits ten times a
// second, and at once when a record leaves its file, as a revoked lease does.
func (r *rig) commit() {
	r.Helper()
	lease, err := r.etcd.Client.Grant(r.patient(), 600)
	r.check(err)
	_, err = r.etcd.Client.Revoke(r.patient(), lease.ID)
	r.check(err)
}

// percent returns the size of etcd's file and the part in use, against the quota.
func (r *rig) percent() (size, inUse int64) {
	status, err := r.etcd.Client.Status(r.patient(), r.etcd.URL)
	r.check(err)
	return 100 * status.DbSize / r.quota, 100 * status.DbSizeInUse / r.quota
}

func (r *rig) file() string {
	size, inUse := r.percent()
	return fmt.Sprintf("the file is at %d%% of the quota, with %d%% in use", size, inUse)
}

func (r *rig) checkNoAlarm() {
	r.Helper()
	alarms, err := r.etcd.Client.AlarmList(r.patient())
	if r.check(err); len(alarms.Alarms) > 0 {
		r.Fatalf("%v; %s", alarms.Alarms, r.file())
	}
}
