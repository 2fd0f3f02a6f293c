package proxy

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestEveryWriteGetsTheWholeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared sharedTimeout
		waits := make(chan time.Duration)
		const writes = 10
		for range writes {
			ctx, began := shared.context(), time.Now()
			go func() {
				if <-ctx.Done(); !errors.Is(context.Cause(ctx), errEtcdSilent) {
					t.Errorf("ended by %v", context.Cause(ctx))
				}
				waits <- time.Since(began)
			}()
			time.Sleep(333 * time.Millisecond)
		}
		for range writes {
			if wait := <-waits; wait < etcdTimeout || wait > etcdTimeout+time.Second {
				t.Errorf("a write was given %s", wait)
			}
		}
	})
}
