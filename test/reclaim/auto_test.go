//go:build e2e

package reclaim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestAutomatic(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"tenants write several times the quota":   tenantsWriteOn,
		"a direct client's NOSPACE clears":        noSpaceClears,
		"killing the proxy loses nothing":         killTheProxy,
		"killing a member loses nothing":          killAMember,
		"keeps as much history as fits":           keepsWhatFits,
		"keeps young history under NOSPACE":       keepsYoungHistory,
		"does not loop on live data":              doesNotLoop,
		"does not defragment an unsafe version":   staysOffAnUnsafeVersion,
		"needs root":                              needsRoot,
		"does not act where root would be lent":   lendsNoRoot,
		"kills during a compaction lose nothing":  killDuringACompaction,
		"a backup during a compaction is no bar":  outlastsABackup,
		"a compaction that overfills the file":    compactionOverfills,
		"deletes that leave every page half full": packsHalfEmptyPages,
		"keeps young history after a restore":     keepsYoungHistoryAfterARestore,
	})
}

func automatic(keep time.Duration) string {
	return fmt.Sprintf(`
replicas: 2
database: {mode: hard, reclaim: {auto: true, keep: %s}}
quotas: [{name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, max_bytes: 1MiB}]
`, keep)
}

func startProxy(t *testing.T, config string, endpoints ...string) *harness.Proxy {
	t.Helper()
	p := harness.StartProxy(t, config, endpoints...)
	p.WaitReady()
	return p
}

func actions(action string, proxies ...*harness.Proxy) (sum float64) {
	for _, p := range proxies {
		n, _ := p.Metric("quotaproxy_reclaim_actions_total", map[string]string{"action": action})
		sum += n
	}
	return sum
}

// awaitReason waits until the log, the metrics and usage all give the reason. test/page has the page.
func awaitReason(t *testing.T, p *harness.Proxy, reason, words string, blocked bool) {
	t.Helper()
	etcdtest.Eventually(t, "the reason "+reason, func() error {
		var usage struct {
			Reclaim struct {
				State   string
				Blocked bool
			}
		}
		body, err := p.Get("/api/v1/usage")
		state, _ := p.Metric("quotaproxy_reclaim_state", map[string]string{"state": reason})
		gauge, _ := p.Metric("quotaproxy_reclaim_blocked", nil)
		if err != nil || json.Unmarshal([]byte(body), &usage) != nil || usage.Reclaim.State != reason || usage.Reclaim.Blocked != blocked || state != 1 || (gauge == 1) != blocked {
			return errors.Join(err, fmt.Errorf("%+v", usage.Reclaim))
		}
		if text := harness.Quotaproxy(t, "usage", "--admin", p.AdminURL).OK(); !strings.Contains(text, words) || strings.Contains(text, "BLOCKED") != blocked {
			return errors.New(text)
		}
		return nil
	})
	p.WaitLog(`"reason":"` + reason + `"`)
}

// awaitLooks waits until the proxy has looked at etcd, which is idle, a few more times.
func awaitLooks(t *testing.T, members ...*harness.Member) {
	t.Helper()
	lists := func() (sum float64) {
		for _, m := range members {
			sum += m.Metric(`grpc_server_started_total{grpc_method="MemberList"`)
		}
		return sum
	}
	before := lists()
	await(t, "further looks", func() bool { return lists() >= before+5*float64(len(members)) })
}

func tenantsWriteOn(t *testing.T) {
	const keep, tenants, size = 2 * time.Second, 4, 40 << 10
	cluster := harness.StartCluster(t, small, steady, harness.WithFlags("--backend-batch-limit=0"))
	direct := cluster.Leader().Client
	proxies := []*harness.Proxy{startProxy(t, automatic(keep), cluster.Endpoints()...), startProxy(t, automatic(keep), startingAt(cluster.Members[1], cluster)...)}
	wantAlive := idleWatch(t, etcdtest.Client(t, proxies[0].URL), "/t/idle/key")
	marker := put(t, direct, "compact_rev_key", 20)

	ctx, cancel := context.WithTimeout(t.Context(), 3*etcdtest.Patience)
	defer cancel()
	var writing sync.WaitGroup
	for i := range tenants {
		client, key := etcdtest.Client(t, proxies[i%2].URL), fmt.Sprintf("/t/%d/state", i)
		writing.Go(func() {
			type write struct {
				began    time.Time
				revision int64
			}
			var young []write
			for written := 0; written < 3*quota/tenants; {
				began := time.Now()
				reply, err := client.Do(ctx, etcdtest.Put(key, size))
				switch {
				case errors.Is(err, rpctypes.ErrNoSpace) || ctx.Err() != nil:
					t.Errorf("after %d bytes, %s got: %v", written, key, err)
					return
				case err != nil: // the brake holds it back until history is old enough
					time.Sleep(50 * time.Millisecond)
					continue
				}
				written += size
				young = slices.DeleteFunc(append(young, write{began, reply.Put().Header.Revision}), func(w write) bool { return time.Since(w.began) > keep })
				if len(young) > 0 && compacted(t, direct, young[0].revision-1) && time.Since(young[0].began) < keep {
					t.Errorf("revision %d was compacted within %s", young[0].revision-1, keep)
				}
			}
		})
	}
	writing.Wait()

	wantAlive()
	reply, err := direct.Get(t.Context(), "compact_rev_key")
	must(t, err)
	if reply.Kvs[0].ModRevision != marker || noSpace(t, direct) || actions("compact", proxies...) == 0 {
		t.Errorf("the marker is %v; NOSPACE is %t", reply.Kvs, noSpace(t, direct))
	}
}

// full is three members under NOSPACE, with two proxies that have yet to reclaim.
type full struct {
	*harness.Cluster
	proxies []*harness.Proxy
	keys    []string
}

// startFull runs before, if it is set, while etcd still has room.
func startFull(t *testing.T, before func(full), flags ...string) full {
	f := full{Cluster: harness.StartCluster(t, small, steady, harness.WithFlags(flags...))}
	leader := f.Leader()
	f.proxies = []*harness.Proxy{startProxy(t, "replicas: 2", startingAt(follower(f.Cluster), f.Cluster)...), startProxy(t, "replicas: 2", startingAt(leader, f.Cluster)...)}
	if before != nil {
		before(f)
	}
	seed(t, leader.Client)
	leader.Overfill(t, "/hot")
	f.keys = everyKey(t, leader)
	return f
}

// prolongFirst turns reclaiming on in the given proxies, and waits for the first
// defragmentation, which it makes last until release.
func (f full) prolongFirst(t *testing.T, proxies ...*harness.Proxy) (first *harness.Member, release func()) {
	t.Helper()
	// A snapshot pins the pages that are freed after it, so the compaction comes first.
	for _, m := range f.Members {
		for range 3 {
			reply, err := m.Client.Get(t.Context(), "/")
			must(t, err)
			_, _ = m.Client.Compact(t.Context(), reply.Header.Revision, clientv3.WithCompactPhysical())
		}
	}
	releases := map[*harness.Member]func(){}
	for _, m := range f.Members {
		releases[m] = m.ProlongDefragment(t)
	}
	for _, p := range proxies {
		p.RewriteConfig(automatic(time.Second))
	}
	await(t, "a defragmentation", func() bool { return slices.ContainsFunc(f.Members, (*harness.Member).Defragmenting) })
	first = f.Members[slices.IndexFunc(f.Members, (*harness.Member).Defragmenting)]
	for m, release := range releases {
		if m != first {
			release()
		}
	}
	return first, releases[first]
}

func (f full) awaitRecovery(t *testing.T) {
	t.Helper()
	for _, m := range f.Members {
		await(t, m.Name+" to be defragmented", func() bool {
			return slices.ContainsFunc(m.Defragmentations(), func(s harness.Span) bool { return !s.To.IsZero() })
		})
	}
	await(t, "the alarm to clear", func() bool { return !noSpace(t, f.Members[0].Client) })
	wantKeys(t, f.Cluster, f.keys)
	for _, m := range f.Members {
		put(t, m.Client, "/hot", 1<<20)
	}
}

func noSpaceClears(t *testing.T) {
	var watches []func()
	f := startFull(t, func(f full) {
		for i, p := range f.proxies {
			p.RewriteConfig(automatic(time.Hour)) // or a slow fill would never raise the alarm
			watches = append(watches, idleWatch(t, etcdtest.Client(t, p.URL), fmt.Sprint("/idle/", i)))
			awaitReason(t, p, "has_room", "etcd has room", false)
		}
	})
	leader := f.Leader()
	for _, p := range f.proxies {
		p.RewriteConfig(automatic(time.Second))
	}
	f.awaitRecovery(t)
	wantTurns(t, f.Cluster, leader)
	for i, p := range f.proxies {
		watches[i]()
		wantLeftInTime(t, p, f.Cluster)
	}

	var told string
	for _, p := range f.proxies {
		awaitReason(t, p, "has_room", "etcd has room", false)
		told += harness.Quotaproxy(t, "usage", "--admin", p.AdminURL).OK()
	}
	for action, words := range map[string]string{"compact": "Compacted to revision", "defragment": "Defragmented " + leader.Name, "disarm": "Disarmed"} {
		if !strings.Contains(told, words) || !strings.Contains(f.proxies[0].Logs()+f.proxies[1].Logs(), words) || actions(action, f.proxies...) == 0 {
			t.Errorf("%s is missing from the log, the metrics or:\n%s", action, told)
		}
	}
}

// wantLeftInTime follows the proxy's moves in its log, and wants it elsewhere
// when its first member's turn began.
func wantLeftInTime(t *testing.T, p *harness.Proxy, cluster *harness.Cluster) {
	t.Helper()
	first := cluster.Members[slices.Index(cluster.Endpoints(), p.Endpoints[0])]
	for _, entry := range p.LogEntries() {
		if entry.From == first.URL && entry.At.Before(first.Defragmentations()[0].From) {
			return
		}
	}
	t.Errorf("a proxy did not leave %s before its turn", first.Name)
}

// killTheProxy kills it during a defragmentation, and then after each further step.
func killTheProxy(t *testing.T) {
	f := startFull(t, nil)
	first, release := f.prolongFirst(t, f.proxies[0])
	f.proxies[0].Kill()

	// The other takes over, but not while etcd goes on with what the first began.
	p := f.proxies[1]
	p.RewriteConfig(automatic(time.Second))
	awaitReason(t, p, "member_busy", "member "+first.Name+" is being defragmented", false)
	release()
	for _, step := range []string{"awaiting_turn", "Defragmented"} {
		p.WaitLog(step)
		p.Restart()
	}
	f.awaitRecovery(t)
	wantTurns(t, f.Cluster, nil)
}

// killAMember kills one in its own defragmentation, and then the leader in another's turn.
func killAMember(t *testing.T) {
	f := startFull(t, nil)
	first, _ := f.prolongFirst(t, f.proxies...)
	first.Kill()
	await(t, "the failure", func() bool {
		return strings.Contains(f.proxies[0].Logs()+f.proxies[1].Logs(), "Failed to defragment member "+first.Name)
	})
	others := slices.DeleteFunc(slices.Clone(f.Members), func(m *harness.Member) bool { return m == first })
	awaitLooks(t, others...)
	wantNoDefragmentation(t, others...)

	first.Restart()
	await(t, "a second try", func() bool { return len(first.Defragmentations()) > 1 })
	f.Leader().Restart()
	f.awaitRecovery(t)
	wantTurns(t, f.Cluster, nil)
}

func keepsWhatFits(t *testing.T) {
	etcd := harness.StartEtcd(t, small)
	proxy := startProxy(t, "database: {tight_at: 50%, reclaim: {auto: true, keep: 1s}}", etcd.URL)
	fill := func(part float64) (revision int64) {
		for range int(part * quota / (100 << 10)) {
			revision = put(t, etcd.Client, "/hot", 100<<10)
		}
		return revision
	}
	roomy := fill(0.33)
	awaitLooks(t, etcd)
	if compacted(t, etcd.Client, 1) {
		t.Error("it compacted an etcd that had room")
	}
	fill(0.11)
	await(t, "a compaction", func() bool { return compacted(t, etcd.Client, 1) })
	awaitReason(t, proxy, "has_room", "etcd has room", false)
	if compacted(t, etcd.Client, roomy-5) {
		t.Error("it compacted more than it needed to")
	}
	wantNoDefragmentation(t, etcd)
}

// startDense returns an etcd under NOSPACE whose file has no free pages, which
// one that is simply overfilled has. key names each write.
func startDense(t *testing.T, key func(i int) string) *harness.Member {
	etcd := harness.StartEtcd(t, small, harness.WithFlags(fmt.Sprint("--quota-backend-bytes=", 2*quota)))
	for i := range 64 {
		put(t, etcd.Client, key(i), quota/64)
	}
	_, err := etcd.Client.Defragment(t.Context(), etcd.URL)
	must(t, err)
	small(etcd)
	etcd.Restart()
	etcd.Overfill(t, key(0))
	return etcd
}

func keepsYoungHistory(t *testing.T) {
	etcd := startDense(t, func(int) string { return "/hot" })
	proxy := startProxy(t, automatic(time.Hour), etcd.URL)
	awaitReason(t, proxy, "keeping_history", "the history that database.reclaim.keep spares", true)
	awaitLooks(t, etcd)
	if compacted(t, etcd.Client, 1) || actions("defragment", proxy) != 0 || !noSpace(t, etcd.Client) {
		t.Error("it compacted young history, defragmented in vain, or disarmed with no room")
	}

	proxy.RewriteConfig(automatic(time.Second))
	await(t, "the alarm to clear", func() bool { return !noSpace(t, etcd.Client) })
	proxy.RewriteConfig("replicas: 2")
	await(t, "reclaiming to be off", func() bool {
		_, on := proxy.Metric("quotaproxy_reclaim_state", nil)
		return !on
	})
	if strings.Contains(proxy.Logs(), `"setting needs a restart","setting":"database`) {
		t.Error("database.reclaim is not live")
	}
}

func doesNotLoop(t *testing.T) {
	etcd := startDense(t, func(i int) string { return fmt.Sprint("/live/", i) })
	proxy := startProxy(t, automatic(time.Second), etcd.URL)
	awaitReason(t, proxy, "live_data", "live data alone leaves no room", true)
	awaitLooks(t, etcd)
	if n := actions("compact", proxy); n != 1 || actions("defragment", proxy)+actions("disarm", proxy) != 0 || !noSpace(t, etcd.Client) {
		t.Errorf("it compacted %v times, defragmented or disarmed", n)
	}

	_, err := etcd.Client.Delete(t.Context(), "/live/", clientv3.WithPrefix())
	must(t, err)
	await(t, "the alarm to clear", func() bool { return !noSpace(t, etcd.Client) })
}

func staysOffAnUnsafeVersion(t *testing.T) {
	etcd := harness.StartEtcd(t, small, harness.WithVersion(harness.EarlyEtcd))
	etcd.Overfill(t, "/hot")
	awaitReason(t, startProxy(t, automatic(time.Second), etcd.URL), "unsafe_version", "runs etcd 3.6.4", true)
	awaitLooks(t, etcd)
	wantNoDefragmentation(t, etcd)
}

func needsRoot(t *testing.T) {
	etcd := harness.StartEtcd(t, small)
	etcd.Client = etcd.EnableAuth(t, "secret")
	password := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(password, []byte("secret"), 0o600))
	proxy := startProxy(t, automatic(time.Second)+"etcd: {username: reader, password_file: "+password+"}", etcd.URL)
	awaitReason(t, proxy, "not_root", "etcdctl user grant-role reader root", true)

	etcd.Overfill(t, "/hot")
	_, err := etcd.Client.UserGrantRole(t.Context(), "reader", "root")
	must(t, err)
	await(t, "the alarm to clear", func() bool { return !noSpace(t, etcd.Client) })
}

func lendsNoRoot(t *testing.T) {
	ca := certtest.NewCA(t)
	etcd := harness.StartEtcd(t, small, harness.WithClientCertAuth(ca))
	root, server, certs := ca.Issue("root"), ca.Issue(""), t.TempDir()
	root.CopyTo(filepath.Join(certs, "root.crt"), filepath.Join(certs, "root.key"))
	config := func(forward string) string {
		return automatic(time.Second) + fmt.Sprintf("tls: {cert_file: %s, key_file: %s, client_ca_file: %s}\netcd: {tls: {ca_file: %[3]s, cert_file: %s, key_file: %s}, forward: %s}",
			server.CertFile, server.KeyFile, ca.File, root.CertFile, root.KeyFile, forward)
	}
	// With auth off, as under kubeadm, there is no role to lend.
	shared := startProxy(t, config("{identity: shared}"), etcd.URL)
	awaitReason(t, shared, "has_room", "etcd has room", false)
	shared.Kill()

	_, add := etcd.Client.UserAdd(t.Context(), "root", "secret")
	_, grant := etcd.Client.UserGrantRole(t.Context(), "root", "root")
	_, enable := etcd.Client.AuthEnable(t.Context())
	must(t, errors.Join(add, grant, enable))
	etcd.Overfill(t, "/hot")
	shared.Restart()
	for _, p := range []*harness.Proxy{shared, startProxy(t, config("{identity: client, certs_dir: "+certs+"}"), etcd.URL)} {
		awaitReason(t, p, "lends_root", "would lend that to clients", true)
	}
	if compacted(t, etcd.Client, 1) {
		t.Error("it compacted all the same")
	}
	startProxy(t, config("{identity: client, certs_dir: "+t.TempDir()+"}"), etcd.URL)
	await(t, "the alarm to clear", func() bool { return !noSpace(t, etcd.Client) })
}
