package harness

import (
	"cmp"
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// Command is a program that is expected to finish by itself.
type Command struct {
	Program string
	Args    []string
	Stdin   string
	Env     []string // NAME=value, on top of the test's environment
	// Patience replaces etcdtest.Patience, for a command that waits for much.
	Patience time.Duration

	t testing.TB
}

// Result is how a Command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// NewCommand prepares any program.
func NewCommand(t testing.TB, program string, args ...string) *Command {
	return &Command{Program: program, Args: args, t: t}
}

// Etcdctl prepares etcdctl against endpoint, which may be a list with commas.
func Etcdctl(t testing.TB, endpoint string, args ...string) *Command {
	t.Helper()
	flags := []string{"--endpoints=" + endpoint, "--dial-timeout=20s", "--command-timeout=30s"}
	return NewCommand(t, EtcdProgram(t, "etcdctl"), append(flags, args...)...)
}

// Etcdutl prepares etcdutl.
func Etcdutl(t testing.TB, args ...string) *Command {
	t.Helper()
	return NewCommand(t, EtcdProgram(t, "etcdutl"), args...)
}

// Quotaproxy prepares one of quotaproxy's commands.
func Quotaproxy(t testing.TB, args ...string) *Command {
	t.Helper()
	return NewCommand(t, Binary(t), args...)
}

// Run waits for the command. It fails the test only if that cannot start or never ends.
func (c *Command) Run() Result {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.Patience, etcdtest.Patience))
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, c.Program, c.Args...)
	cmd.Env = append(environment(c.t.TempDir()), c.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.Stdin), &stdout, &stderr
	cmd.SysProcAttr = etcdtest.DieWithParent()
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		c.t.Fatalf("%s did not finish: %v\n%s%s", c, err, &stdout, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// OK runs the command, requires success, and returns its standard output.
func (c *Command) OK() string {
	c.t.Helper()
	r := c.Run()
	if r.Code != 0 {
		c.t.Fatalf("%s exited with %d:\n%s%s", c, r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// Fails runs the command, and requires a failure whose output contains text.
func (c *Command) Fails(text string) Result {
	c.t.Helper()
	r := c.Run()
	if r.Code == 0 || !strings.Contains(r.Stdout+r.Stderr, text) {
		c.t.Fatalf("%s exited with %d, want a failure that says %q:\n%s%s", c, r.Code, text, r.Stdout, r.Stderr)
	}
	return r
}

// Start runs the command in the background, without Stdin: for watch, lock and elect.
func (c *Command) Start() *Process {
	c.t.Helper()
	p := newProcess(c.t, c.String())
	p.start(c.Program, c.Args, c.Env)
	return p
}

func (c *Command) String() string {
	line := filepath.Base(c.Program) + " " + strings.Join(c.Args, " ")
	return line[:min(len(line), 300)]
}
