//go:build e2e

// Package flood tries to fill a small etcd from inside the limits.
package flood

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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

// oneRule is all that an operator has to write. Its limit is one that no flood here reaches.
const oneRule = `
quotas:
  - name: tenants
    prefixes: ["/t/{tenant}/"]
    mode: hard
    max_bytes: 1GiB
    overrides: [{match: gold, min_bytes: %d}, {match: large, max_bytes: 20MiB}]`

// manyRules adds rules that enclose those groups, and that split a cluster.
const manyRules = oneRule + `
  - {name: all-tenants, prefixes: ["/t/"]}
  - {name: namespaces, kubernetes: {per: namespace, prefix: [/registry]}, mode: hard, max_bytes: 1GiB}
  - {name: hosted, kubernetes: {per: namespace, prefix: ["/hosted/{cluster}"]}, mode: hard, max_bytes: 1GiB}
`

// start runs manyRules, and tells the proxies their number.
func start(t *testing.T, quota int64, replicas int, mode string) *rig {
	return startEtcd(t, quota).serve(replicas, fmt.Sprintf(manyRules+"replicas: %d\ndatabase: {mode: %s}", 0, replicas, mode))
}

func startEtcd(t *testing.T, quota int64) *rig {
	return &rig{T: t, quota: quota, etcd: etcdtest.Start(t, func(cfg *embed.Config) { cfg.QuotaBackendBytes = quota })}
}

func (r *rig) serve(replicas int, text string) *rig {
	for range replicas {
		cfg, err := config.Parse([]byte(text))
		r.check(err)
		cfg.Listen, cfg.Admin.Listen, cfg.Etcd.Endpoints = "127.0.0.1:0", "127.0.0.1:0", []string{r.etcd.URL}
		s, err := server.Start(server.Options{Config: cfg})
		r.check(err)
		r.Cleanup(s.Stop)
		r.servers, r.loud = append(r.servers, s), append(r.loud, etcdtest.Client(r.T, "http://"+s.ClientAddr().String()))
	}
	r.catchUp()
	r.quiet = etcdtest.Client(r.T, "http://"+r.servers[0].ClientAddr().String())
	r.neighbourWrites()
	return r
}

// catchUp shows the proxies what was written to etcd directly.
func (r *rig) catchUp() {
	for _, s := range r.servers {
		r.check(s.Enforcer().CatchUp(r.patient()))
		s.Enforcer().Resample(r.patient())
	}
}

// fill writes to etcd directly until percent of the quota is in use.
func (r *rig) fill(percent int64, op func(n int) clientv3.Op) {
	r.Helper()
	for n := 0; ; n++ {
		if _, inUse := r.percent(); inUse >= percent {
			break
		}
		r.do(r.etcd.Client, op(n))
		r.commit()
	}
	r.catchUp()
}

// live gives ops for fill, which leave no history and few free pages.
func live(prefix string) func(int) clientv3.Op {
	return batchOf(10, func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprint(prefix, n), 10_000) })
}

// refusal has some writers go on until each has been refused, and returns the last text.
func (r *rig) refusal(writers int, op func(n int) clientv3.Op) string {
	r.Helper()
	var running errgroup.Group
	var writes atomic.Int64
	var last atomic.Pointer[string]
	ctx, cancel := context.WithTimeout(r.Context(), 2*etcdtest.Patience)
	defer cancel()
	for range writers {
		running.Go(func() error {
			for {
				_, err := r.loud[0].Do(ctx, op(int(writes.Add(1))))
				if etcdtest.IsRefusal(err) {
					last.Store(new(status.Convert(err).Message()))
					return nil
				}
				if err != nil && status.Code(err) != codes.Unavailable {
					return fmt.Errorf("write %d: %w", writes.Load(), err)
				}
			}
		})
	}
	if err := running.Wait(); err != nil {
		r.Fatalf("%v; %s", err, r.file())
	}
	return *last.Load()
}

// mustSay fails unless text has each of the parts.
func (r *rig) mustSay(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Fatalf("%q is missing from: %s", part, text)
		}
	}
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
