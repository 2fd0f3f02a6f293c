package kube

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// retryPause does not grow. The API server starts after the proxy, perhaps long
// after, and an informer's back-off would then delay its limits by up to a minute.
const retryPause = 2 * time.Second

// watcher keeps a quotaStore equal to the API server's ResourceQuotas.
type watcher struct {
	kubeconfig string
	quotas     *quotaStore
	log        *zap.Logger
	connected  prometheus.Gauge

	client atomic.Pointer[client] // nil unless the store is being kept current
}

func (w *watcher) run(ctx context.Context) {
	complain := &rate.Sometimes{Interval: time.Minute}
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		err := w.follow(ctx)
		if w.client.Swap(nil) != nil {
			w.connected.Set(0)
			complain = &rate.Sometimes{Interval: time.Minute}
		}
		if err != nil && ctx.Err() == nil {
			complain.Do(func() {
				w.log.Warn("cannot watch ResourceQuotas; the last limits read stay in force", zap.Error(err))
			})
		}
	}, retryPause, 0.25, true)
}

// follow lists and watches until something fails. Each attempt reads the
// kubeconfig and the list again: the file may have appeared or been renewed,
// and a resumed watch would hang if etcd was restored meanwhile.
func (w *watcher) follow(ctx context.Context) error {
	c, err := newClient(w.kubeconfig)
	if err != nil {
		return err
	}
	defer c.close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	source := listThenWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return c.list(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := c.watch(ctx, options)
			if err != nil {
				cancel(err) // or the reflector would retry by itself
				return nil, err
			}
			if w.client.Swap(c) == nil {
				w.connected.Set(1)
				w.log.Info("watching ResourceQuotas")
			}
			return events, nil
		},
	}}
	reflector := cache.NewReflectorWithOptions(source, &corev1.ResourceQuota{}, w.quotas, cache.ReflectorOptions{
		Name:    "resourcequotas",
		Backoff: &wait.Backoff{Duration: retryPause},
	})
	if err := reflector.ListAndWatchWithContext(ctx); err != nil {
		return err
	}
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

// listThenWatch turns off streaming lists, so that a watch always follows a
// complete list and its failure is never just an API server that lacks them.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }
