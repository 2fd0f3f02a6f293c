package proxy

import (
	"context"
	"sync/atomic"
	"time"
)

// etcdTimeout bounds a write or a probe. etcd gives up on a proposal after about
// 7 s, so this ends only those that a hung member holds.
const etcdTimeout = 30 * time.Second

// sharedTimeout gives the writes of each second one context. A deadline for each
// would cost a timer here, a header that never repeats, and a timer in etcd.
type sharedTimeout struct {
	current atomic.Pointer[context.Context]
}

// context returns one that ends up to a second later than etcdTimeout from now.
func (s *sharedTimeout) context() context.Context {
	if ctx := s.current.Load(); ctx != nil {
		return *ctx
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	s.current.Store(&ctx)
	time.AfterFunc(time.Second, func() {
		s.current.CompareAndSwap(&ctx, nil)
		time.AfterFunc(etcdTimeout, func() { cancel(errEtcdSilent) })
	})
	return ctx
}
