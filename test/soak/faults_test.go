//go:build e2e

package soak

import (
	"os"
	"path/filepath"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// fault is what goes wrong in a round.
type fault struct {
	name   string
	before func(*round) // for one that takes back writes, which no history survives
	during func(*round)
}

var faults = []fault{
	{name: "kill -9", during: func(r *round) { r.crashed.Restart() }},
	{name: "SIGTERM", during: (*round).terminate},
	{name: "SIGTERM with stuck clients", during: (*round).stopWithStuckClients},
	{name: "writes and compaction while down", during: func(r *round) {
		r.crashed.Kill()
		r.await("direct writes", r.writes[directGroup], r.writes[directGroup].Load()+10)
		r.compact()
		r.crashed.Restart()
	}},
	{name: "garbage in the checkpoint", during: func(r *round) {
		r.crashed.Kill()
		files, err := filepath.Glob(filepath.Join(r.crashed.dataDir, "*"))
		r.check(err)
		for _, file := range files {
			garbage := make([]byte, r.random.IntN(200))
			for i := range garbage {
				garbage[i] = byte(r.random.Uint32())
			}
			r.check(os.WriteFile(file, garbage, 0o600))
		}
		r.crashed.Restart()
	}},
	{name: "directory deleted", during: func(r *round) {
		r.crashed.Kill()
		r.check(os.RemoveAll(r.crashed.dataDir))
		r.crashed.Restart()
		etcdtest.Eventually(r, "the directory to go", func() error { return os.RemoveAll(r.steady.dataDir) })
	}},
	{name: "pause and compaction", during: func(r *round) {
		r.outage((*proxy).Freeze, (*proxy).Thaw)
	}},
	{name: "link cut", during: func(r *round) {
		r.outage(onLinks((*etcdtest.Link).Cut), resume)
	}},
	{name: "link silent", during: func(r *round) {
		r.outage(onLinks((*etcdtest.Link).Freeze), resume)
	}},
	{name: "watch held back", during: func(r *round) {
		r.outage(onLinks((*etcdtest.Link).HoldWatch), resume)
	}},
	{name: "etcd killed", during: func(r *round) { r.restartEtcd(func(*harness.Member) {}) }},
	{name: "member lags", during: (*round).lagMember},
	{name: "member frozen", during: (*round).freezeMember},
	{name: "wide delete", during: func(r *round) { r.removeWide(false) }},
	{name: "wide lease revoke", during: func(r *round) { r.removeWide(true) }},
	{name: "restore", before: func(r *round) { r.restore() }},
	{name: "restore with a bump", before: func(r *round) { r.restore("--bump-revision=1000000", "--mark-compacted") }},
}

// onLinks does the same to a proxy's link to each member.
func onLinks(do func(*etcdtest.Link)) func(*proxy) {
	return func(p *proxy) {
		for _, link := range p.links {
			do(link)
		}
	}
}

var resume = onLinks((*etcdtest.Link).Resume)

func (r *round) terminate() {
	if code := r.crashed.Stop(); code != 0 {
		r.Fatalf("the proxy exited with %d", code)
	}
	r.crashed.Restart()
}

// outage lasts up to 3.5 s: often long enough for a stale ledger, and well within
// the grace period, after which a late write may pass the limit.
func (r *round) outage(begin, end func(*proxy)) {
	for _, p := range r.proxies {
		begin(p)
		defer end(p)
	}
	time.Sleep(time.Duration(r.random.IntN(3500)) * time.Millisecond)
	r.compact()
}

// restore takes etcd back to a recent snapshot, with one proxy running and one
// stopped. Traffic begins before either has noticed.
func (r *round) restore(flags ...string) {
	r.crashed.Kill()
	r.restartEtcd(func(m *harness.Member) {
		old := m.DataDir
		m.Restore(r.snapshot, flags...)
		r.check(os.RemoveAll(old))
		r.check(os.Rename(m.DataDir, old))
		m.DataDir = old
	})
	r.crashed.Restart()
}
