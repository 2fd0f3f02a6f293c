//go:build e2e

package deploy

import (
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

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
	systemd, err := net.ListenPacket("unixgram", filepath.Join(dir, "notify"))
	must(t, err)
	defer systemd.Close()
	start.Env = append(start.Env, "NOTIFY_SOCKET="+systemd.LocalAddr().String())
	service := start.Start()
	message := make([]byte, 100)
	must(t, systemd.SetDeadline(time.Now().Add(etcdtest.Patience)))
	size, _, err := systemd.ReadFrom(message)
	must(t, err)
	wantText(t, commands["Type"][0]+" "+string(message[:size])+service.Logs(), "notify READY=1", "serving etcd clients")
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
