package kube

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

const (
	statusRound      = 2 * time.Second  // between passes over all quotas
	statusPause      = 10 * time.Second // between changes to one quota, whichever replica makes them
	disputePause     = 5 * time.Minute  // before repeating figures that someone replaced
	statusPerSecond  = 20               // writes, over all quotas
	mebibytesFrom    = 16 << 20         // usage from here up is shown in Mi
	statusOwnGrowth  = 64               // the most that new figures change a ResourceQuota's own size
	catchUpForStatus = 5 * time.Second
)

// statusWriter shows each namespace's usage in its ResourceQuotas.
type statusWriter struct {
	rule     string
	enforcer *enforce.Enforcer
	quotas   *quotaStore
	watcher  *watcher
	log      *zap.Logger
	writes   *prometheus.CounterVec
}

func (s *statusWriter) run(ctx context.Context) {
	histories := map[types.NamespacedName]*statusHistory{}
	pace := rate.NewLimiter(statusPerSecond, statusPerSecond)
	complain := rate.Sometimes{Interval: time.Minute}
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		quotas, _ := s.quotas.all()
		if len(quotas) == 0 || s.watcher.client.Load() == nil || !s.caughtUp(ctx) {
			return
		}
		live := make(map[types.NamespacedName]*statusHistory, len(quotas))
		for _, q := range quotas {
			history := histories[q.name]
			if history == nil {
				history = &statusHistory{}
			}
			live[q.name] = history
			if err := s.update(ctx, q.name, history, pace); err != nil && ctx.Err() == nil {
				s.writes.WithLabelValues("failed").Inc()
				complain.Do(func() {
					s.log.Warn("cannot write usage to a ResourceQuota", zap.Stringer("resourcequota", q.name), zap.Error(err))
				})
			}
		}
		histories = live
	}, statusRound, 0.5, true)
}

// caughtUp keeps a replica whose ledger lags from overwriting better figures.
func (s *statusWriter) caughtUp(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpForStatus)
	defer cancel()
	return s.enforcer.CatchUp(ctx) == nil
}

func (s *statusWriter) update(ctx context.Context, name types.NamespacedName, history *statusHistory, pace *rate.Limiter) error {
	// A round can be long, so read everything as late as possible.
	q, exists := s.quotas.get(name)
	client := s.watcher.client.Load()
	if !exists || client == nil {
		return nil
	}
	group, _, _ := s.enforcer.Group(namespaceGroup(s.rule, name.Namespace))
	used, due := history.next(q, group.Usage, time.Now())
	if !due {
		return nil
	}
	patch, err := statusPatch(q.version, used)
	if err = errors.Join(err, pace.Wait(ctx)); err != nil {
		return err
	}
	switch err := client.patchStatus(ctx, name, patch); {
	case err == nil:
		history.wrote(used, time.Now())
		s.writes.WithLabelValues("written").Inc()
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		s.writes.WithLabelValues("conflict").Inc()
	default:
		history.quietUntil = time.Now().Add(statusPause)
		return err
	}
	return nil
}

// statusPatch names the version it was computed from, so that of several
// replicas only the first writes.
func statusPatch(version string, used figures) ([]byte, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		Status corev1.ResourceQuotaStatus `json:"status"`
	}
	patch.Metadata.ResourceVersion = version
	patch.Status.Used = corev1.ResourceList{}
	if used.bytes != noFigure {
		patch.Status.Used[bytesResource] = *resource.NewQuantity(used.bytes, resource.BinarySI)
	}
	if used.keys != noFigure {
		patch.Status.Used[keysResource] = *resource.NewQuantity(used.keys, resource.DecimalSI)
	}
	return json.Marshal(patch)
}

// statusHistory decides when one quota's status is written.
type statusHistory struct {
	seen       *figures // the status in the previous round
	quietUntil time.Time

	// claim is what this replica last wrote, for as long as its own figures stay
	// the same. If the status differs from it, another replica disagrees, say
	// while new rules roll out, and answering at once would start a fight.
	claim     *figures
	claimedAt time.Time
}

// next returns the figures that q should show, and whether to write them now.
func (h *statusHistory) next(q quota, usage accounting.Usage, now time.Time) (figures, bool) {
	if h.seen != nil && *h.seen != q.used {
		h.quietUntil = now.Add(statusPause)
	}
	h.seen = &q.used
	if h.claim != nil && shownFigures(q.hard, *h.claim, usage) != *h.claim {
		h.claim = nil
	}

	want := shownFigures(q.hard, q.used, usage)
	bytesWrong := want.bytes != noFigure && want.bytes != q.used.bytes
	keysWrong := want.keys != noFigure && want.keys != q.used.keys
	missing := bytesWrong && q.used.bytes == noFigure || keysWrong && q.used.keys == noFigure
	disputed := h.claim != nil && !missing && now.Before(h.claimedAt.Add(disputePause))
	return want, (bytesWrong || keysWrong) && !disputed && !now.Before(h.quietUntil)
}

func (h *statusHistory) wrote(used figures, now time.Time) {
	h.claim, h.claimedAt, h.quietUntil = &used, now, now.Add(statusPause)
}

// shownFigures returns usage for each figure in hard. Bytes are rounded up to Ki
// or Mi. The ResourceQuota is itself part of the usage, and "1Mi" is shorter
// than "1023Ki", so a figure that is nearly right stays: otherwise each write
// could cause the next.
func shownFigures(hard, shown figures, usage accounting.Usage) figures {
	want := figures{noFigure, noFigure}
	if hard.keys != noFigure {
		want.keys = usage.Keys
	}
	if hard.bytes == noFigure {
		return want
	}
	unit := int64(1 << 10)
	if usage.Bytes >= mebibytesFrom {
		unit = 1 << 20
	}
	want.bytes = (usage.Bytes + unit - 1) / unit * unit
	if shown.bytes != noFigure && usage.Bytes > shown.bytes-unit-statusOwnGrowth && usage.Bytes <= shown.bytes+statusOwnGrowth {
		want.bytes = shown.bytes
	}
	return want
}
