package proxy

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// The port is quiet once no call has been in flight, and no more than pings have
// passed, for quietTime.
const (
	quietTime  = 500 * time.Millisecond
	quietBytes = 16 << 10
)

// admissionTime is how long a call may still wait for the enforcer in a shutdown.
const admissionTime = time.Second

// admitting runs a wait for the enforcer, and returns its error as a status. A
// call that is queued or paced has not been sent, and is better off on another
// replica than keeping this one from restarting.
func (s *Server) admitting(client context.Context, admit func(context.Context) error) error {
	ctx := &lazyUntil{stage: s.overdue, parent: client}
	defer ctx.release()
	if err := admit(ctx); err != nil {
		return cmp.Or(endedBy(ctx), admissionStatus(err))
	}
	return nil
}

// lazyUntil calls until on its first use. Most writes never wait, so never use it.
type lazyUntil struct {
	stage, parent context.Context

	once   sync.Once
	made   context.Context
	cancel context.CancelCauseFunc
}

func (l *lazyUntil) get() context.Context {
	l.once.Do(func() { l.made, l.cancel = until(l.stage, l.parent) })
	return l.made
}

func (l *lazyUntil) release() {
	if l.once.Do(func() { l.made = l.parent }); l.cancel != nil {
		l.cancel(nil)
	}
}

func (l *lazyUntil) Deadline() (time.Time, bool) { return l.parent.Deadline() }
func (l *lazyUntil) Done() <-chan struct{}       { return l.get().Done() }
func (l *lazyUntil) Err() error                  { return l.get().Err() }
func (l *lazyUntil) Value(key any) any           { return l.get().Value(key) }

// Shutdown stops accepting, lets calls finish, and ends streams and waiting
// locks with Unavailable so that their clients resume elsewhere. If ctx ends
// first, it cuts the remaining connections and returns ctx's error.
//
// Both servers would wait for every client to take its leave, which one that is
// frozen, or does not read its watch, never does. The other clients have no proxy
// meanwhile, so whoever is left when the port falls quiet is cut off.
func (s *Server) Shutdown(ctx context.Context) error {
	s.drain()
	time.AfterFunc(admissionTime, s.giveUp)
	_, _ = s.grpcConns.Close(), s.httpConns.Close()
	defer s.closeConns()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		var servers sync.WaitGroup
		servers.Go(s.grpc.GracefulStop)
		servers.Go(func() { _ = s.http.Shutdown(ctx) }) // fails only with ctx's error
		servers.Wait()
	}()

	tick := time.NewTicker(quietTime / 20)
	defer tick.Stop()
	for busyAt, traffic := time.Now(), s.traffic.Load(); time.Since(busyAt) < quietTime; {
		select {
		case <-stopped:
			return ctx.Err()
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
		}
		if now := s.traffic.Load(); s.calls.Load() > 0 || now-traffic > quietBytes {
			busyAt, traffic = time.Now(), now
		}
	}
	return nil
}
