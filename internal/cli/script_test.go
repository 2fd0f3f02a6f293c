package cli

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/testscript"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/server"
)

var update = flag.Bool("update", false, "rewrite the files that scripts compare with")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"quotaproxy": func() { os.Exit(Main()) }})
}

// TestScripts runs testdata/*.txtar. $CLOSED is an address where nothing
// listens, and the methods of world are further commands.
func TestScripts(t *testing.T) {
	commands := map[string]func(*testscript.TestScript, bool, []string){"same-usage": sameUsage, "expand": expand}
	for name, method := range map[string]func(*world, *testscript.TestScript, bool, []string){
		"etcd": (*world).startEtcd, "proxy": (*world).startProxy, "put": (*world).put, "del": (*world).del,
		"snapshot": (*world).snapshot, "await": (*world).await, "auth": (*world).auth, "certificates": (*world).certificates,
		"addresses": (*world).addresses, "rewrite": (*world).rewrite, "rewrite-each": (*world).rewriteEach,
		"overfill": (*world).overfill, "requota": (*world).requota,
	} {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			method(ts.Value(world{}).(*world), ts, negated, args)
		}
	}
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		Cmds:                commands,
		UpdateScripts:       *update,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			w := &world{t: env.T().(testing.TB)}
			env.Values[world{}] = w
			env.Setenv("CLOSED", etcdtest.FreeAddr(w.t))
			env.Setenv("QUOTAPROXY_ADMIN", env.Getenv("CLOSED"))
			env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, "state"))
			env.Setenv("GORACE", "atexit_sleep_ms=0") // or every command takes a second
			return nil
		},
	})
}

// world is what one script has started.
type world struct {
	t    testing.TB
	etcd *etcdtest.Etcd
}

// etcd [QUOTA]: starts one, and sets $ETCD.
func (w *world) startEtcd(ts *testscript.TestScript, _ bool, args []string) {
	var tune []func(*embed.Config)
	if len(args) > 0 {
		quota, err := config.ParseSize(args[0])
		ts.Check(err)
		tune = append(tune, func(cfg *embed.Config) { cfg.QuotaBackendBytes = int64(quota) })
	}
	w.etcd = etcdtest.Start(w.t, tune...)
	ts.Setenv("ETCD", w.etcd.URL)
}

// addresses: sets $PROXY and $ADMIN to free ones.
func (w *world) addresses(ts *testscript.TestScript, _ bool, _ []string) {
	ts.Setenv("PROXY", etcdtest.FreeAddr(w.t))
	ts.Setenv("ADMIN", etcdtest.FreeAddr(w.t))
}

// proxy FILE: starts one before $ETCD, and sets $PROXY and $ADMIN.
func (w *world) startProxy(ts *testscript.TestScript, _ bool, args []string) {
	cfg, err := config.Parse([]byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)))
	ts.Check(err)
	cfg.DataDir = "off"
	cfg.Listen, cfg.Admin.Listen, cfg.Etcd.Endpoints = etcdtest.FreeAddr(w.t), etcdtest.FreeAddr(w.t), []string{w.etcd.URL}
	proxy, err := server.Start(server.Options{Config: cfg})
	ts.Check(err)
	w.t.Cleanup(proxy.Stop)
	etcdtest.Eventually(w.t, "the ledger", func() error { return proxy.Enforcer().CatchUp(w.t.Context()) })
	ts.Setenv("PROXY", cfg.Listen)
	ts.Setenv("ADMIN", cfg.Admin.Listen)
}

// put [-proxy] KEY SIZE: stores a percent-encoded key so that it takes SIZE
// bytes. Negated, it expects a refusal.
func (w *world) put(ts *testscript.TestScript, refused bool, args []string) {
	client := w.etcd.Client
	if args[0] == "-proxy" {
		client, args = etcdtest.Client(w.t, ts.Getenv("PROXY")), args[1:]
	}
	key, err := url.PathUnescape(args[0])
	ts.Check(err)
	size, err := strconv.Atoi(args[1])
	ts.Check(err)
	_, err = client.Put(w.t.Context(), key, strings.Repeat("x", size-len(key)))
	if !refused {
		ts.Check(err)
	} else if err == nil || !strings.Contains(err.Error(), "quota exceeded") {
		ts.Fatalf("got %v, want a refusal", err)
	}
}

// rewrite KEY SIZE TIMES: puts through the proxy. Only the proxy may refuse.
func (w *world) rewrite(ts *testscript.TestScript, _ bool, args []string) {
	size, err := strconv.Atoi(args[1])
	ts.Check(err)
	times, err := strconv.Atoi(args[2])
	ts.Check(err)
	client, value := etcdtest.Client(w.t, ts.Getenv("PROXY")), strings.Repeat("x", size-len(args[0]))
	for range times {
		if _, err := client.Put(w.t.Context(), args[0], value); err != nil && !strings.Contains(err.Error(), "quotaproxy: quota exceeded") {
			ts.Fatalf("%v", err)
		}
	}
}

// rewrite-each PREFIX KEYS TIMES [SIZE]: puts numbered keys in turn.
func (w *world) rewriteEach(ts *testscript.TestScript, _ bool, args []string) {
	keys, err := strconv.Atoi(args[1])
	ts.Check(err)
	times, err := strconv.Atoi(args[2])
	ts.Check(err)
	size := append(args, "100")[3]
	for i := range keys * times {
		w.put(ts, false, []string{args[0] + strconv.Itoa(i%keys), size})
	}
}

// requota BYTES: restarts etcd with another quota; a negative one is none.
func (w *world) requota(ts *testscript.TestScript, _ bool, args []string) {
	quota, err := strconv.ParseInt(args[0], 10, 64)
	ts.Check(err)
	w.etcd.Config.QuotaBackendBytes = quota
	w.etcd.Restart()
}

// overfill [PREFIX]: writes straight to etcd until it raises its NOSPACE alarm.
// It rewrites one key, or makes new ones under the prefix.
func (w *world) overfill(_ *testscript.TestScript, _ bool, args []string) {
	key, value, n := "/filler", strings.Repeat("x", 128<<10), 0
	etcdtest.Eventually(w.t, "etcd to fill", func() error {
		if n++; len(args) > 0 {
			key = args[0] + strconv.Itoa(n)
		}
		if _, err := w.etcd.Client.Put(w.t.Context(), key, value); !errors.Is(err, rpctypes.ErrNoSpace) {
			return errors.Join(errors.New("no alarm"), err)
		}
		return nil
	})
}

// del KEY
func (w *world) del(ts *testscript.TestScript, _ bool, args []string) {
	_, err := w.etcd.Client.Delete(w.t.Context(), args[0])
	ts.Check(err)
}

// snapshot FILE
func (w *world) snapshot(ts *testscript.TestScript, _ bool, args []string) {
	reply, err := w.etcd.Client.SnapshotWithVersion(w.t.Context())
	ts.Check(err)
	defer reply.Snapshot.Close()
	data, err := io.ReadAll(reply.Snapshot)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o600))
}

// await [-admin ADDRESS] TEXT: waits until the proxy's usage contains TEXT.
func (w *world) await(ts *testscript.TestScript, _ bool, args []string) {
	admin := ts.Getenv("ADMIN")
	if args[0] == "-admin" {
		admin, args = args[1], args[2:]
	}
	etcdtest.Eventually(w.t, args[0], func() error {
		response, err := http.Get("http://" + admin + "/api/v1/usage")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err == nil && !strings.Contains(string(body), args[0]) {
			err = fmt.Errorf("got %s", body)
		}
		return err
	})
}

// auth PASSWORD: turns on etcd's auth, with that password for root.
func (w *world) auth(ts *testscript.TestScript, _ bool, args []string) {
	ctx, client := w.t.Context(), w.etcd.Client
	_, err := client.UserAdd(ctx, "root", args[0])
	ts.Check(err)
	_, err = client.UserGrantRole(ctx, "root", "root")
	ts.Check(err)
	_, err = client.AuthEnable(ctx)
	ts.Check(err)
}

// certificates: writes ca.crt, and pair.crt and pair.key for both ends of a connection.
func (w *world) certificates(ts *testscript.TestScript, _ bool, _ []string) {
	ca := certtest.NewCA(w.t)
	ca.CopyTo(ts.MkAbs("ca.crt"))
	ca.Issue("operator").CopyTo(ts.MkAbs("pair.crt"), ts.MkAbs("pair.key"))
}

// expand FILE: replaces the variables in it.
func expand(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), 0o600))
}

// same-usage FILE FILE: compares two JSON reports, apart from counters.
func sameUsage(ts *testscript.TestScript, _ bool, args []string) {
	var reports [2]struct {
		Revision         int64
		Total, Ungrouped struct{ Bytes, Keys int64 }
		Groups           []struct {
			Name, Mode, State string
			Bytes, Keys       int64
			MaxBytes          *int64 `json:"max_bytes"`
		}
	}
	for i := range reports {
		ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[i])), &reports[i]))
	}
	if diff := cmp.Diff(reports[0], reports[1]); diff != "" || len(reports[0].Groups) == 0 {
		ts.Fatalf("the reports differ or are empty:\n%s", diff)
	}
}
