package activity

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// A group logs each kind of notice at most once in repeatAfter.
const repeatAfter = time.Minute

// notices logs from a goroutine of its own, and drops lines rather than let a
// blocked log stall writes. The metrics miss nothing.
type notices struct {
	log   *zap.Logger
	lines chan notice
	pace  *rate.Limiter // over all groups, since clients can invent them

	saidAllowed, staleSince time.Time
	brake                   brakeNotices
}

type notice struct {
	level   zapcore.Level
	message string
	fields  []zap.Field
}

func newNotices(log *zap.Logger) notices {
	return notices{log: cmp.Or(log, zap.NewNop()), lines: make(chan notice, 256), pace: rate.NewLimiter(10, 200), staleSince: time.Now()}
}

func (n *notices) write(ctx context.Context) {
	for ctx.Err() == nil || len(n.lines) > 0 {
		select {
		case line := <-n.lines:
			n.log.Log(line.level, line.message, line.fields...)
		case <-ctx.Done():
		}
	}
}

func (n *notices) say(level zapcore.Level, message string, fields ...zap.Field) {
	select {
	case n.lines <- notice{level, message, fields}:
	default:
	}
}

// due reports whether a notice that was last given at *last may be repeated.
func (n *notices) due(last *time.Time) bool {
	now := time.Now()
	if now.Sub(*last) < repeatAfter || !n.pace.AllowN(now, 1) {
		return false
	}
	*last = now
	return true
}

func groupField(name string) zap.Field { return zap.String("group", keyspace.Shorten(name)) }

func (n *notices) violation(last *time.Time, message, group, limit string, total uint64, refusal error) {
	if n.due(last) {
		n.say(zap.WarnLevel, message, groupField(group), zap.String("limit", limit), zap.Uint64("total", total), zap.NamedError("refusal", refusal))
	}
}

// NearLimit records that a group has passed warn_at.
func (r *Recorder) NearLimit(name string, limits *keyspace.Limits, used accounting.Usage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.due(&r.group([]byte(name), time.Now()).saidNear) {
		return
	}
	fields := []zap.Field{groupField(name), zap.Stringer("mode", limits.Mode), zap.Int64("bytes", used.Bytes), zap.Int64("keys", used.Keys)}
	if limits.MaxBytes != keyspace.NoLimit {
		fields = append(fields, zap.Int64("max_bytes", limits.MaxBytes))
	}
	if limits.MaxKeys != keyspace.NoLimit {
		fields = append(fields, zap.Int64("max_keys", limits.MaxKeys))
	}
	r.say(zap.WarnLevel, "a group is nearing its limit", fields...)
}

// TurnedStale records that the ledger can no longer be believed.
func (r *Recorder) TurnedStale(cause error, rejecting bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.staleSince = time.Now()
	r.say(zap.WarnLevel, "the ledger is stale", zap.Error(cause), zap.Bool("rejecting", rejecting))
}

// CaughtUp records that the ledger is fresh again.
func (r *Recorder) CaughtUp(revision int64, keys int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.say(zap.InfoLevel, "the ledger has caught up", zap.Int64("revision", revision), zap.Int("keys", keys), zap.Duration("stale_for", time.Since(r.staleSince)))
}
