package kubeadm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/quotaproxy/quotaproxy/internal/nap"
)

const (
	manifestDir       = "/etc/kubernetes/manifests"
	apiServerManifest = manifestDir + "/kube-apiserver.yaml"
	etcdManifest      = manifestDir + "/etcd.yaml"
	podManifest       = manifestDir + "/quotaproxy.yaml"
	adminKubeconfig   = "/etc/kubernetes/admin.conf"

	configDir      = "/etc/quotaproxy"
	configFile     = configDir + "/quotaproxy.yaml"
	oldConfigFile  = configFile + ".old"
	kubeconfigFile = configDir + "/kubeconfig"
	ownCertFile    = configDir + "/serving.crt"
	ownKeyFile     = configDir + "/serving.key"
	dataDir        = "/var/lib/quotaproxy"

	retryPause     = 250 * time.Millisecond
	attemptTimeout = 15 * time.Second
)

// Node is this control-plane node.
type Node struct {
	// Root is "/", except in tests. The paths in kubeadm's manifests already begin with it.
	Root string
	// Timeout bounds each wait.
	Timeout time.Duration
	// EtcdServers, if given, is etcd's own address, for when the node no longer shows it.
	EtcdServers string
}

func (n Node) path(name string) string { return filepath.Join(n.Root, name) }

// lock keeps two runs apart, the keeper's among them.
func (n Node) lock(ctx context.Context) (io.Closer, error) {
	dir, err := os.Open(n.path(manifestDir))
	if err != nil {
		return nil, fmt.Errorf("this is no node of kubeadm's: %w", err)
	}
	if await(ctx, 5*time.Second, func(context.Context) error { return unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) }) != nil {
		return nil, errors.Join(errors.New(`another "quotaproxy kubeadm" is at work on this node: wait for it, or end it`), dir.Close())
	}
	return dir, nil
}

// await tries until check passes, and otherwise returns why it last failed.
func await(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	for deadline := time.Now().Add(timeout); ; {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := check(attempt)
		cancel()
		switch {
		case err == nil:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("after %s: %w", timeout, err)
		case !nap.For(ctx, retryPause):
			return errors.New("interrupted")
		}
	}
}

// running reports whether a process on the node's own network has all of these
// arguments and variables. A Helm release's proxy has the same, on another.
//
// The kubelet stops a static pod before it starts the next of that name. So once
// the new one runs, whatever answers at its port is no longer the old one. This
// needs neither the API nor a client for the container runtime.
func running(args []string, env ...string) bool {
	processes, _ := procfs.AllProcs() // with no list, nothing is known to run
	return slices.ContainsFunc(processes, func(p procfs.Proc) bool {
		return hasAll(p.CmdLine, args) && hasAll(p.Environ, env) && networkOf(p.PID) == networkOf(os.Getpid())
	})
}

func networkOf(pid int) string {
	namespace, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid))
	return namespace
}

func hasAll(read func() ([]string, error), wanted []string) bool {
	found, _ := read() // the process may just have ended
	return !slices.ContainsFunc(wanted, func(word string) bool { return !slices.Contains(found, word) })
}

// command runs a program of the node, and returns its output.
func (n Node) command(ctx context.Context, stdin io.Reader, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, n.Timeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
