//go:build e2e

package deploy

import (
	"debug/buildinfo"
	"debug/elf"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

var release = flag.Bool("release", false, "build and inspect the real archives of every platform, which compiles everything four times")

const (
	version      = "v0.0.0-test"
	hostPlatform = runtime.GOOS + "/" + runtime.GOARCH
)

// TestInstall clones HEAD, so it also finds a file that was never committed.
func TestInstall(t *testing.T) {
	t.Parallel()
	clone := t.TempDir()
	run(t, clone, "git", "clone", "--quiet", "--depth=1", "file://"+harness.Root(t), ".")

	prefix := filepath.Join(t.TempDir(), "with space")
	run(t, clone, "make", "install", "PREFIX="+prefix, "VERSION="+version)

	dist, platforms := t.TempDir(), []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}
	args := []string{"dist", "DIST=" + dist, "VERSION=" + version}
	if !*release {
		platforms, args = []string{hostPlatform}, append(args, "QUICK=1", "PLATFORMS="+hostPlatform)
	}
	run(t, clone, "make", args...)
	must(t, os.RemoveAll(clone))

	t.Run("make install", func(t *testing.T) { tryDemo(t, filepath.Join(prefix, "bin", "quotaproxy")) })
	for _, platform := range platforms {
		t.Run("make dist for "+platform, func(t *testing.T) {
			program := unpack(t, dist, platform)
			if *release {
				checkRelease(t, program, platform)
			}
			if platform == hostPlatform {
				tryDemo(t, program)
			}
		})
	}
}

// unpack checks an archive's sum and contents, and returns its program.
func unpack(t *testing.T, dist, platform string) string {
	t.Helper()
	name := "quotaproxy-" + version + "-" + strings.ReplaceAll(platform, "/", "-")
	wantText(t, run(t, dist, "sha256sum", "--check", "SHA256SUMS"), name+".tar.gz: OK")
	dir := t.TempDir()
	run(t, dir, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
	for _, file := range []string{"LICENSE", "README.md", "docs/deploy.md", "config/examples/warn-only.yaml", "deploy/systemd/quotaproxy.service"} {
		if _, err := os.Stat(filepath.Join(dir, name, file)); err != nil {
			t.Error(err)
		}
	}
	return filepath.Join(dir, name, "quotaproxy")
}

func checkRelease(t *testing.T, program, platform string) {
	t.Helper()
	info, err := buildinfo.ReadFile(program)
	must(t, err)
	goos, goarch, _ := strings.Cut(platform, "/")
	wantText(t, info.String(), "CGO_ENABLED=0", "-trimpath=true", "GOOS="+goos, "GOARCH="+goarch)
	if !strings.Contains(read(t, program), version) {
		t.Error("the version is not stamped in")
	}
	if goos != "linux" {
		return
	}
	file, err := elf.Open(program)
	must(t, err)
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
		t.Error("the program is not static")
	}
}

func tryDemo(t *testing.T, program string) {
	t.Helper()
	wantText(t, run(t, t.TempDir(), program, "version"), "quotaproxy "+version+" ")
	checkImage(t, program)
	admin := etcdtest.FreeAddr(t)
	demo := harness.StartProcess(t, "demo", "sh", "-c", `cd "$0" && exec "$@"`, t.TempDir(),
		program, "demo", "--listen", etcdtest.FreeAddr(t), "--admin-listen", admin)
	demo.WaitLog("Serving until Ctrl-C")
	wantText(t, demo.Logs(), "quotaproxy: quota exceeded for tenants/acme")
	wantText(t, run(t, t.TempDir(), program, "usage", "--admin", admin), "tenants/acme", "tenants/globex")
	if code := demo.Stop(); code != 0 {
		t.Errorf("the demo exited with %d", code)
	}
}

func TestDistRefusesBadInput(t *testing.T) {
	t.Parallel()
	script := shipped(t, "scripts/dist")
	harness.NewCommand(t, script).Fails("usage:")
	harness.NewCommand(t, script, "release/1").Fails(`the version "release/1" goes into file names`)
	harness.NewCommand(t, "env", "PLATFORMS=macos/arm64", script, version).Fails(`"macos/arm64" is not a pair`)
}

// No image is built here, but what would break its build unnoticed can be checked.
func TestImageContextHoldsTheSource(t *testing.T) {
	t.Parallel()
	root := harness.Root(t)
	kept := strings.Split(read(t, shipped(t, ".dockerignore")), "\n")
	found := 0
	for dir := range strings.Lines(run(t, root, "go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", "./cmd/quotaproxy")) {
		top, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(dir), root+"/"), "/")
		if found++; !slices.Contains(kept, "!"+top) {
			t.Errorf(".dockerignore leaves out %s", dir)
		}
	}
	if found == 0 {
		t.Error("go list named no package")
	}
	// The image's Go must be of the series that go.mod asks for.
	goVersion := strings.Split(strings.TrimSpace(run(t, root, "go", "list", "-m", "-f", "{{.GoVersion}}")), ".")
	wantText(t, read(t, shipped(t, "deploy/Dockerfile")), " golang:"+goVersion[0]+"."+goVersion[1]+" ")
}
