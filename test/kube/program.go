//go:build e2e

package kube

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/test/harness"
)

// StartPatience is for a control plane, which takes much longer to start on a busy machine than anything else that tests wait for.
const StartPatience = 3 * time.Minute

// Binary returns the path of a program such as kubeadm or helm, or fails the test.
func Binary(t testing.TB, name string) string {
	t.Helper()
	path, err := lookUp(name)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func lookUp(name string) (string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s is in neither KUBEBUILDER_ASSETS nor PATH; make e2e installs it", name)
	}
	return path, nil
}

// startProgram runs a server until the test ends, and waits until ready returns nil.
func startProgram(t testing.TB, name string, args []string, ready func() error) *harness.Process {
	t.Helper()
	process := harness.StartProcess(t, name, Binary(t, name), args...)
	deadline := time.Now().Add(StartPatience)
	for err := ready(); err != nil; err = ready() {
		if !process.Running() || time.Now().After(deadline) {
			t.Fatalf("%s did not become ready: %v", name, err)
		}
		time.Sleep(200 * time.Millisecond)
	}
	return process
}
