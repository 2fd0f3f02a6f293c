//go:build e2e

package deploy

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

// TestUnitCommands runs the unit's command lines as systemd would, without its sandbox.
func TestUnitCommands(t *testing.T) {
	t.Parallel()
	dir, admin := t.TempDir(), etcdtest.FreeAddr(t)
	local := strings.NewReplacer("/usr/local/bin/quotaproxy", harness.Binary(t), "/etc/quotaproxy", dir, "/var/lib/quotaproxy", dir+"/state", "/bin/kill", "kill")
	commands := map[string][]string{}
	for line := range strings.Lines(read(t, shipped(t, "deploy/systemd/quotaproxy.service"))) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		commands[name] = append(commands[name], local.Replace(value))
	}
	file := write(t, filepath.Join(dir, "quotaproxy.yaml"), read(t, shipped(t, "config/examples/warn-only.yaml")))

	start := harness.NewCommand(t, "sh", "-c", "exec "+commands["ExecStart"][0])
	start.Env = []string{"QUOTAPROXY_ETCD_ENDPOINTS=" + harness.StartEtcd(t).URL, "QUOTAPROXY_LISTEN=" + etcdtest.FreeAddr(t), "QUOTAPROXY_ADMIN_LISTEN=" + admin}
	service := start.Start()
	service.WaitLog("serving etcd clients")
	reload := harness.NewCommand(t, "sh", "-c", strings.Join(commands["ExecReload"], " && "))
	reload.Env = []string{"MAINPID=" + strconv.Itoa(service.PID())}
	reload.OK()
	write(t, file, "quotas: [{name: a, prefixes: [/a/], max_byte: 1}]\n")
	reload.Fails(`unknown key "max_byte"`)
	harness.Quotaproxy(t, "usage", "--consistent", "--admin", admin).OK()
	if code := service.Stop(); code != 0 {
		t.Errorf("the unit would fail on stopping, with %d", code)
	}
}
