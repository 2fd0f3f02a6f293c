package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type process struct {
	name, logFile string
	cmd           *exec.Cmd
	exited        chan struct{}
}

func startProcess(name, logFile string, env []string, program string, args ...string) (*process, error) {
	log, err := os.Create(logFile)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{name: name, logFile: logFile, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	// Nothing is inherited, so that every program runs as shipped.
	p.cmd.Env = append([]string{"LC_ALL=C"}, env...)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	go func() {
		_ = p.cmd.Wait() // the outcome stays in ProcessState
		close(p.exited)
	}()
	return p, nil
}

func (p *process) stop(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // fails only if it has exited
	<-p.exited
}

func (p *process) log() string {
	data, _ := os.ReadFile(p.logFile)
	return string(data)
}

// cpu returns the user and system time so far; none for a nil process. The
// process's CPU clock is exact, where /proc counts in hundredths of a second.
func (p *process) cpu() time.Duration {
	if p == nil {
		return 0
	}
	const schedulerClock = 2 // see clock_getcpuclockid(3)
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &t) // a dead process fails its requests
	return time.Duration(t.Nano())
}

// peakMiB returns the most resident memory that the process has had.
func (p *process) peakMiB() float64 {
	field := procField(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), "VmHWM")
	kiB, _ := strconv.ParseFloat(strings.TrimSuffix(field, " kB"), 64)
	return kiB / 1024
}

// stolenTime returns how long this machine's cores have waited for a hypervisor.
func stolenTime() time.Duration {
	data, _ := os.ReadFile("/proc/stat")
	fields := strings.Fields(string(data))
	if len(fields) < 9 {
		return 0
	}
	ticks, _ := strconv.Atoi(fields[8])
	return time.Duration(ticks) * 10 * time.Millisecond
}

func procField(file, name string) string {
	data, _ := os.ReadFile(file)
	for line := range strings.Lines(string(data)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// failure adds the end of the log to err.
func (p *process) failure(err error) error {
	lines := slices.Collect(strings.Lines(p.log()))
	return fmt.Errorf("%s: %w\n%s", p.name, err, strings.Join(lines[max(0, len(lines)-10):], ""))
}
