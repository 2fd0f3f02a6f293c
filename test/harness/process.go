// Package harness runs real processes for tests: etcd, its command-line tools
// and quotaproxy. All listen on loopback and are killed when the test ends; a
// test that fails shows the end of their logs.
//
// Three variables choose the programs:
//
//	QUOTAPROXY_TEST_ETCD      etcd's version: 3.5, 3.6 or 3.7 (the default)
//	QUOTAPROXY_TEST_ETCD_DIR  holds a directory per version, built when missing; default .tools/etcd
//	QUOTAPROXY_TEST_BINARY    quotaproxy; default: built from ./cmd/quotaproxy
package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

const shownLogLines = 60

// Process is a program that runs in the background. Its methods are for the
// test's own goroutine.
type Process struct {
	t       testing.TB
	name    string
	logFile string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// StartProcess runs a program until the test ends. name labels its log.
func StartProcess(t testing.TB, name, program string, args ...string) *Process {
	t.Helper()
	p := newProcess(t, name)
	p.start(program, args, nil)
	return p
}

func newProcess(t testing.TB, name string) *Process {
	p := &Process{t: t, name: name, logFile: filepath.Join(t.TempDir(), "log")}
	t.Cleanup(func() {
		if p.cmd == nil {
			return
		}
		p.Kill()
		logs := p.Logs()
		if _, race, found := strings.Cut(logs, "WARNING: DATA RACE"); found {
			t.Errorf("%s had a data race:%.8000s", name, race)
		}
		if t.Failed() {
			lines := strings.Split(strings.TrimSpace(logs), "\n")
			t.Logf("the log of %s ends:\n%s", name, strings.Join(lines[max(0, len(lines)-shownLogLines):], "\n"))
		}
	})
	return p
}

func (p *Process) start(program string, args, env []string) {
	p.t.Helper()
	log, err := os.OpenFile(p.logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		p.t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Env = append(environment(filepath.Dir(p.logFile)), env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = etcdtest.DieWithParent()
	if err := cmd.Start(); err != nil {
		p.t.Fatalf("start %s: %v", p.name, err)
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the outcome stays in ProcessState
		close(exited)
	}()
}

// environment is ours without the variables that would configure the programs.
// Their defaults lead into dir, and so never to the user's own state or proxy.
func environment(dir string) []string {
	return append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "QUOTAPROXY_") || strings.HasPrefix(variable, "ETCD_") || strings.HasPrefix(variable, "ETCDCTL_")
	}), "XDG_STATE_HOME="+filepath.Join(dir, "state"), "QUOTAPROXY_ADMIN=unix://"+filepath.Join(dir, "none"))
}

// PID is the id of the latest run.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Logs returns everything that the program has printed, over all its runs.
func (p *Process) Logs() string {
	p.t.Helper()
	data, err := os.ReadFile(p.logFile)
	if err != nil {
		p.t.Fatal(err)
	}
	return string(data)
}

// WaitLog waits until the program has printed text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	etcdtest.Eventually(p.t, p.name+" to print "+text, func() error {
		if !strings.Contains(p.Logs(), text) {
			return os.ErrNotExist
		}
		return nil
	})
}

// Running reports whether the latest run has yet to exit.
func (p *Process) Running() bool {
	if p.cmd == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal sends a signal and does not wait for its effect.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("signal %s: %v", p.name, err)
	}
}

// Freeze suspends the program. Its sockets stay open and go quiet.
func (p *Process) Freeze() { p.t.Helper(); p.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.t.Helper(); p.Signal(syscall.SIGCONT) }

// Kill ends the program as a crash would, if it is running, and waits for that.
func (p *Process) Kill() {
	if p.Running() {
		_ = p.cmd.Process.Kill() // fails only if it has just exited
		<-p.exited
	}
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait returns the exit code, which is -1 after a fatal signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(etcdtest.Patience):
		p.t.Fatalf("%s did not exit", p.name)
	}
	return p.cmd.ProcessState.ExitCode()
}

// await is etcdtest.Eventually, but gives up as soon as the program exits.
func (p *Process) await(what string, check func() error) {
	p.t.Helper()
	etcdtest.Eventually(p.t, p.name+" "+what, func() error {
		if !p.Running() {
			p.t.Fatalf("waiting for %s %s: %v", p.name, what, p.cmd.ProcessState)
		}
		return check()
	})
}
