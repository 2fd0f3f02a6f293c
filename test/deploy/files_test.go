//go:build e2e

// Package deploy tests what is shipped beside the program: archives, manifests,
// alerts and the dashboard. No container runs: see startPod.
package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/test/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shipped returns the absolute path of a file of the repository.
func shipped(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(harness.Root(t), name)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// write returns path.
func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// run returns a program's standard output. Unlike a harness.Command, it has no
// deadline, since a build may take minutes.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// check runs "quotaproxy check" on the text of a configuration.
func check(t *testing.T, text string) {
	t.Helper()
	file := write(t, filepath.Join(t.TempDir(), "quotaproxy.yaml"), text)
	wantText(t, harness.Quotaproxy(t, "check", "--config", file).OK(), "is valid")
}

func TestExamplesAreValid(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob(shipped(t, "config/examples/*"))
	if err != nil || len(files) < 4 {
		t.Fatalf("found the examples %v: %v", files, err)
	}
	for _, file := range append(files, shipped(t, "deploy/kubeadm/quotaproxy.yaml")) {
		t.Run(filepath.Base(file), func(t *testing.T) { check(t, read(t, file)) })
	}
}

// fromManual returns the matches of pattern's group in docs/deploy.md.
func fromManual(t *testing.T, pattern string, count int) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(read(t, shipped(t, "docs/deploy.md")), -1) {
		found = append(found, match[1])
	}
	if len(found) != count {
		t.Fatalf("docs/deploy.md has %d matches of %s, want %d", len(found), pattern, count)
	}
	return found
}
