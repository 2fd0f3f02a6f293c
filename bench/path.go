package main

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/gctune"
)

// connections is how many the clients share on each path.
const connections = 8

// A route is a way from client to etcd: one of these, or a program named by -against.
type route string

const (
	direct     route = "direct"
	gateway    route = "etcd gateway"
	grpcProxy  route = "grpc-proxy"
	tunedProxy route = "grpc-proxy, GOGC=800"
	quotaproxy route = "quotaproxy"
)

var (
	routes  = []route{direct, gateway, grpcProxy, tunedProxy, quotaproxy}
	proxies = routes[1:]
)

// otherBuilds returns the routes that -against names.
func (o options) otherBuilds() (builds []route) {
	for _, program := range o.against {
		builds = append(builds, route(program))
	}
	return builds
}

// path is a route that is running.
type path struct {
	route route
	etcd  *etcd
	proxy *process // nil when direct
	conns []*grpc.ClientConn

	address, admin, configFile string

	cpuCounted atomic.Int64 // the proxy's nanoseconds, up to the end of its last slice
}

func (p *path) conn(client int) *grpc.ClientConn { return p.conns[client%len(p.conns)] }
func (p *path) kv(client int) pb.KVClient        { return pb.NewKVClient(p.conn(client)) }

// openEach gives every route an etcd of its own: on a shared one, quotaproxy's
// watch would work, and make etcd work, during the others' slices.
func (l *lab) openEach(routes []route) (paths []*path, err error) {
	for _, r := range routes {
		e, err := l.startEtcd()
		if err != nil {
			return nil, err
		}
		p, err := l.open(r, e)
		if err != nil {
			return nil, err
		}
		paths = append(paths, p)
	}
	return paths, nil
}

func (l *lab) open(r route, e *etcd) (p *path, err error) {
	if r == quotaproxy {
		return l.openQuotaproxy(e, settings{dataDir: l.newPath("checkpoint")})
	}
	if slices.Contains(l.against, string(r)) {
		return l.openProgram(r, string(r), e, settings{dataDir: l.newPath("checkpoint"), noBrake: slices.Contains(l.brakeless, string(r))})
	}
	p = &path{route: r, etcd: e, address: e.address}
	if r == direct {
		return p, l.connect(p)
	}
	if err := freeAddresses(&p.address); err != nil {
		return nil, err
	}
	args := []string{"grpc-proxy", "start", "--data-dir=" + l.newPath("proxy"), "--advertise-client-url=" + p.address}
	var env []string
	switch r {
	case gateway:
		args = []string{"gateway", "start"}
	case tunedProxy:
		env = []string{"GOGC=" + strconv.Itoa(gctune.MaxPercent)} // what quotaproxy gives a small heap
	}
	if p.proxy, err = l.start(string(r), env, l.etcd, append(args, "--endpoints="+e.address, "--listen-addr="+p.address)...); err != nil {
		return nil, err
	}
	if err := l.await(p.proxy, func() error {
		conn, err := net.Dial("tcp", p.address)
		if err != nil {
			return err
		}
		return conn.Close()
	}); err != nil {
		return nil, err
	}
	return p, l.connect(p)
}

func (l *lab) connect(p *path) error {
	for client := range connections {
		conn, err := l.dial(p.address)
		if err != nil {
			return err
		}
		p.conns = append(p.conns, conn)
		if _, err := p.kv(client).Range(l.ctx, &pb.RangeRequest{Key: []byte("connected")}); err != nil {
			return fmt.Errorf("%s: %w", p.route, err)
		}
	}
	return nil
}

// settings are what varies in quotaproxy's configuration.
type settings struct {
	dataDir    string
	extraRules int
	extra      string // top-level YAML
	tenants    string // the limits of the rule for /t/, if not the usual
	noBrake    bool
}

func (s settings) yaml() []byte {
	var b strings.Builder
	if !s.noBrake {
		b.WriteString("database: {mode: hard}\n")
	}
	fmt.Fprintf(&b, `%s
data_dir: %q
admin: {pprof: true}
quotas:
  - name: namespaces
    kubernetes: {prefix: /registry, per: namespace}
    mode: hard
    max_bytes: 2GiB
    max_keys: 10000000
    overrides: [{match: %s, max_bytes: 0}]
  - {name: cluster, kubernetes: {prefix: /registry, per: cluster}, mode: hard, max_bytes: 6GiB}
  - {name: tenants, prefixes: ["/t/{tenant}/"], mode: hard, %s}
`, s.extra, s.dataDir, fullNamespace, cmp.Or(s.tenants, "max_bytes: 1GiB"))
	for i := range s.extraRules {
		// Beside the keys in use, so that matching has to tell them apart.
		fmt.Fprintf(&b, "  - {name: rule%d, prefixes: [/registry/configmaps/ns-%05d-other/], mode: hard, max_bytes: 1GiB}\n", i, i*10)
	}
	return []byte(b.String())
}

func (l *lab) openQuotaproxy(e *etcd, s settings) (*path, error) {
	return l.openProgram(quotaproxy, l.quotaproxy, e, s)
}

// openProgram starts a build of quotaproxy, and returns once it is ready.
func (l *lab) openProgram(r route, program string, e *etcd, s settings) (p *path, err error) {
	p = &path{route: r, etcd: e, configFile: l.newPath("config") + ".yaml"}
	if err := freeAddresses(&p.address, &p.admin); err != nil {
		return nil, err
	}
	if c := l.secure; c != nil {
		s.extra += fmt.Sprintf("\ntls: {cert_file: %[1]q, key_file: %[2]q}\netcd: {tls: {ca_file: %[1]q}}", c.certFile, c.keyFile)
	}
	if err := os.WriteFile(p.configFile, s.yaml(), 0o600); err != nil {
		return nil, err
	}
	if p.proxy, err = l.start(string(r), nil, program, "serve", "--config", p.configFile,
		"--listen", p.address, "--admin-listen", p.admin, "--endpoints", l.url(e.address)); err != nil {
		return nil, err
	}
	if err := l.await(p.proxy, func() error { return l.fetch(p.admin, "/readyz", io.Discard) }); err != nil {
		return nil, err
	}
	return p, l.connect(p)
}

// profile saves quotaproxy's CPU profile while load runs over and over, if
// -profiles asks for that.
func (l *lab) profile(p *path, name string, load func() error) error {
	if l.profiles == "" || p.route != quotaproxy {
		return nil
	}
	file, err := os.Create(filepath.Join(l.profiles, strings.ReplaceAll(name, " ", "-")+".pprof"))
	if err != nil {
		return err
	}
	defer file.Close()
	saved := make(chan error, 1)
	go func() { saved <- l.fetch(p.admin, "/debug/pprof/profile?seconds=10", file) }()
	for {
		select {
		case err := <-saved:
			return err
		default:
			if err := load(); err != nil {
				return err
			}
		}
	}
}
