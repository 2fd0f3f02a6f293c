package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

const patience = 3 * time.Minute

// lab owns the processes, connections and files of one measurement.
type lab struct {
	options
	ctx      context.Context
	dir      string
	secure   *certificate // nil: no TLS, and no fsync
	names    int
	seeds    atomic.Uint64
	cleanups []func()
}

func inLab(ctx context.Context, o options, run func(*lab) error) error {
	dir, err := os.MkdirTemp("", "quotaproxy-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	l := &lab{options: o, ctx: ctx, dir: dir}
	defer func() {
		for _, cleanup := range slices.Backward(l.cleanups) {
			cleanup()
		}
	}()
	return run(l)
}

// fewRounds is for measurements that take seconds each.
func (l *lab) fewRounds() int { return (l.rounds + 5) / 6 }

// heavyRounds is for measurements that start new processes each time.
func (l *lab) heavyRounds() int { return (l.rounds + 19) / 20 }

// newPath returns the path of a file that does not exist yet.
func (l *lab) newPath(kind string) string {
	l.names++
	return filepath.Join(l.dir, fmt.Sprint(kind, l.names))
}

func (l *lab) start(name string, env []string, program string, args ...string) (*process, error) {
	p, err := startProcess(name, l.newPath("log"), env, program, args...)
	if err == nil {
		l.cleanups = append(l.cleanups, func() { p.stop(syscall.SIGKILL) })
	}
	return p, err
}

// await polls until check passes or p exits.
func (l *lab) await(p *process, check func() error) error {
	deadline := time.After(patience)
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-l.ctx.Done():
			return l.ctx.Err()
		case <-p.exited:
			return p.failure(errors.New(p.cmd.ProcessState.String()))
		case <-deadline:
			return p.failure(err)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// fetch copies the page at a loopback address to body.
func (l *lab) fetch(address, page string, body io.Writer) error {
	ctx, cancel := context.WithTimeout(l.ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+page, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", page, response.Status)
	}
	_, err = io.Copy(body, response.Body)
	return err
}

// freeAddresses fills each with a different free port on loopback.
func freeAddresses(addresses ...*string) error {
	for _, address := range addresses {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer l.Close()
		*address = l.Addr().String()
	}
	return nil
}
