package kube

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// retryPause does not grow. The API server starts after the proxy, perhaps long
// after, and an informer's back-off would then delay its limits by up to a minute.
const retryPause = 2 * time.Second

// watcher keeps a store equal to the API server's objects of one kind.
type watcher struct {
	kind       string // in the plural
	object     runtime.Object
	store      cache.ReflectorStore
	wanted     func() bool // asked before each attempt
	kubeconfig string
	log        *zap.Logger

	client atomic.Pointer[client] // nil unless the store is being kept current
}

// content reports whether the store is being kept current, or need not be.
func (w *watcher) content() bool { return w.client.Load() != nil || !w.wanted() }

func (w *watcher) run(ctx context.Context) {
	complain := &rate.Sometimes{Interval: time.Minute}
	var lastReason metav1.StatusReason
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		for !w.wanted() && ctx.Err() == nil {
			nap.For(ctx, applyPause)
		}
		err := w.follow(ctx)
		// Another kind of fault is news: a missing right shows only once the API server is up.
		if reason := apierrors.ReasonForError(err); w.client.Swap(nil) != nil || reason != lastReason {
			complain, lastReason = &rate.Sometimes{Interval: time.Minute}, reason
		}
		if err != nil && ctx.Err() == nil {
			complain.Do(func() {
				w.log.Warn("cannot watch "+w.kind+"; what was last read stays in force", zap.Error(err))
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

	resource := strings.ToLower(w.kind)
	source := listThenWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return c.list(ctx, resource, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := c.watch(ctx, resource, options)
			if err != nil {
				cancel(err) // or the reflector would retry by itself
				return nil, err
			}
			if w.client.Swap(c) == nil {
				w.log.Info("watching " + w.kind)
			}
			return events, nil
		},
	}}
	reflector := cache.NewReflectorWithOptions(source, w.object, w.store, cache.ReflectorOptions{
		Name:    resource,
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
