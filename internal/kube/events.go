package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	eventRound     = 3 * time.Second
	eventsPerRound = 15
	eventRetry     = time.Minute
	maxUntold      = 10_000 // since a client of etcd can invent namespaces
)

// eventWriter tells namespaces of their trouble, in Warning Events.
//
// Time is cut into periods, and a subject gets one Event in each. The Event's
// name follows from the subject and the period, so of several replicas only the
// first can create it. That takes no right but "create", and no leader.
type eventWriter struct {
	Options
	writes   *prometheus.CounterVec
	complain rate.Sometimes

	paced map[string]uint64 // each group's count in the last round; nil before the first

	mu     sync.Mutex
	roots  []string // of the API server's keys
	untold map[subject]trouble
	quiet  map[subject]time.Time // until when
}

// subject is what one series of Events is about.
type subject struct {
	namespace, group string
	reason           reason
}

// trouble is why a subject is due an Event.
type trouble struct {
	refusal *enforce.Refusal // nil unless a write was refused
	since   time.Time
}

func newEventWriter(o Options, writes *prometheus.CounterVec) *eventWriter {
	return &eventWriter{
		Options: o, writes: writes, complain: rate.Sometimes{Interval: time.Hour},
		roots: o.Enforcer.Policy().Rules.Cluster(o.Config.Rule), untold: map[subject]trouble{}, quiet: map[subject]time.Time{},
	}
}

func (w *eventWriter) run(ctx context.Context) {
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		w.survey()
		if due := w.due(time.Now()); len(due) > 0 {
			w.tell(ctx, due)
		}
	}, eventRound, 0.25, true)
}

// refused notes a refusal. It runs in the refused call.
func (w *eventWriter) refused(r *enforce.Refusal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	object, _ := objectAt(w.roots, r.Key)
	if object.Namespace == nil || object.OwnEvent {
		return
	}
	s := subject{string(object.Namespace), r.Group, quotaExceeded}
	if r.Setting == judge.BrakeSetting {
		s.reason = heldBack
	}
	w.note(s, r)
}

// note needs w.mu.
func (w *eventWriter) note(s subject, refusal *enforce.Refusal) {
	now := time.Now()
	if t, known := w.untold[s]; !now.Before(w.quiet[s]) && (known || len(w.untold) < maxUntold) {
		w.untold[s] = trouble{cmp.Or(refusal, t.refusal), cmp.Or(t.since, now)}
	}
}

// survey notes the trouble that refuses nothing: being near a limit, or paced.
func (w *eventWriter) survey() {
	policy := w.Enforcer.Policy()
	roots := policy.Rules.Cluster(w.Config.Rule)
	w.mu.Lock()
	w.roots = roots
	w.mu.Unlock()
	if roots == nil || w.Enforcer.Health().Stale {
		return
	}
	tenants, paced := policy.Rules.Tenants(roots[0]), map[string]uint64{}
	for _, g := range w.Enforcer.Usage().Groups {
		if g.Paced > 0 {
			paced[g.Name] = g.Paced
		}
		slowed := w.paced != nil && g.Paced > w.paced[g.Name] && policy.Brake().Mode == keyspace.Hard
		near := g.State != enforce.OK && g.Keys > 0
		if !near && !slowed {
			continue
		}
		namespaces := tenants(g.Name)
		w.mu.Lock()
		for _, namespace := range namespaces {
			if near {
				w.note(subject{namespace, g.Name, nearLimit}, nil)
			}
			if slowed {
				w.note(subject{namespace, g.Name, heldBack}, nil)
			}
		}
		w.mu.Unlock()
	}
	w.paced = paced
}

// due returns this round's subjects: those that are hindered before those that
// are only near a limit, and then those that have waited longest.
func (w *eventWriter) due(now time.Time) []subject {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.quiet, func(_ subject, until time.Time) bool { return !now.Before(until) })
	maps.DeleteFunc(w.untold, func(s subject, t trouble) bool { return now.Sub(t.since) > s.reason.period })
	due := slices.SortedFunc(maps.Keys(w.untold), func(a, b subject) int {
		return cmp.Or(cmp.Compare(a.reason.period, b.reason.period), w.untold[a].since.Compare(w.untold[b].since))
	})
	return due[:min(len(due), eventsPerRound)]
}

func (w *eventWriter) tell(ctx context.Context, due []subject) {
	c, err := newClient(w.Config.Kubeconfig)
	if err != nil {
		w.failed(ctx, err)
		return
	}
	defer c.close()
	for _, s := range due {
		w.mu.Lock()
		t, roots := w.untold[s], w.roots
		w.mu.Unlock()
		now := time.Now()
		quiet := now
		if message, stands := describe(w.Enforcer, roots, s, t.refusal); stands {
			quiet, err = now.Truncate(s.reason.period).Add(s.reason.period), w.create(ctx, c, newEvent(s, message, now))
		}
		if err != nil {
			quiet = now.Add(eventRetry)
		}
		w.mu.Lock()
		delete(w.untold, s)
		w.quiet[s] = quiet
		w.mu.Unlock()
		if err != nil { // the rest would most likely fail too
			w.failed(ctx, err)
			return
		}
	}
}

func (w *eventWriter) create(ctx context.Context, c *client, event *corev1.Event) error {
	switch err := c.createEvent(ctx, event); {
	case err == nil:
		w.writes.WithLabelValues("written").Inc()
	case apierrors.IsAlreadyExists(err), apierrors.IsNotFound(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		w.writes.WithLabelValues("needless").Inc()
	default:
		return err
	}
	return nil
}

func (w *eventWriter) failed(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	w.writes.WithLabelValues("failed").Inc()
	w.complain.Do(func() {
		w.Log.Warn("cannot tell a namespace of its quota in an Event; nothing else depends on that", zap.Error(err))
	})
}

// objectAt reads a key of the API server's. For any other it gives the zero Object.
func objectAt(roots []string, key string) (object keyspace.Object, name string) {
	for _, root := range roots {
		if rest, under := strings.CutPrefix(key, root); under {
			object, _ = keyspace.ParseObject([]byte(rest))
			return object, rest[strings.LastIndexByte(rest, '/')+1:]
		}
	}
	return object, ""
}
