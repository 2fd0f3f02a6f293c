package server

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/config"
)

func TestAReloadRejectsWhatWouldFailTheNextStart(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "mistyped")
	pair := "cert_file: " + missing + ", key_file: " + missing
	n := newNode(t, tenants("10KB"))
	write(t, n.path, "tls: {"+pair+"}\n"+tenants("20KB"))
	n.awaitLog("configuration not reloaded", missing)
	n.awaitLog("saved the last good configuration")
	must(t, n.reboot())
	n.awaitLog("still broken", missing)
	n.awaitLimits("t/a", "hard 10000")

	for _, text := range []string{
		"admin: {tls: {" + pair + "}}",
		"etcd: {endpoints: ['https://127.0.0.1:1'], tls: {ca_file: " + missing + "}}",
		"etcd: {username: u, password_file: " + missing + "}",
		"listen: unix://" + missing + "/socket",
		"apiserver: {webhook: {listen: '127.0.0.1:0', " + pair + "}}\nquotas: [{name: n, kubernetes: {per: namespace}}]",
	} {
		next, err := config.Parse([]byte(text))
		must(t, err)
		if err := checkStartable(config.Default(), next); err == nil || !strings.Contains(err.Error(), missing) {
			t.Errorf("%s gave %v", text, err)
		}
		if err := checkStartable(next, next); err != nil {
			t.Errorf("%s, unchanged, gave %v", text, err)
		}
	}
}

func TestARejectedTextCountsOnceItsFilesAreThere(t *testing.T) {
	for _, how := range []string{"reload", "start"} {
		t.Run(how, func(t *testing.T) {
			dir := "later" // relative, since a socket's path must be short
			t.Chdir(t.TempDir())
			n := newNode(t, tenants("10KB"))
			t.Setenv("QUOTAPROXY_ADMIN_LISTEN", "") // so that the file's counts
			write(t, n.path, "admin: {listen: 'unix://"+dir+"/s'}\n"+tenants("20KB"))
			n.awaitLog("saved the last good configuration")
			must(t, n.reboot())
			n.awaitLimits("t/a", "hard 10000")

			if write(t, filepath.Join(dir, "file"), ""); how == "reload" {
				n.Reload()
			} else {
				must(t, n.reboot())
			}
			n.awaitLimits("t/a", "hard 20000")
		})
	}
}

func TestAnEmptyFileFailsTheStart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "q.yaml")
	write(t, path, "# quotas:\n")
	for _, path := range []string{path, "/dev/null"} {
		if _, _, err := OpenFile(path, nil, t.TempDir()); err == nil || !strings.Contains(err.Error(), "is empty") {
			t.Errorf("%s gave %v", path, err)
		}
	}
	_, _, err := OpenFile("", nil, t.TempDir())
	must(t, err)
}
