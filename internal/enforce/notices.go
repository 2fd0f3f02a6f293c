package enforce

import (
	"context"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// A group logs each kind of notice at most once in repeatAfter.
const repeatAfter = time.Minute

const (
	noticeNearLimit = iota
	noticeWarned
	noticeRejected
	noticeKinds
)

// notices logs from a goroutine of its own, and drops lines rather than let a
// blocked log stall writes. The metrics miss nothing.
type notices struct {
	log    *zap.Logger
	lines  chan notice
	groups *rate.Limiter // over all groups, since clients can invent them
}

type notice struct {
	level   zapcore.Level
	message string
	fields  []zap.Field
}

func newNotices(log *zap.Logger) *notices {
	if log == nil {
		log = zap.NewNop()
	}
	return &notices{log: log, lines: make(chan notice, 256), groups: rate.NewLimiter(10, 200)}
}

func (n *notices) run(ctx context.Context) {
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
	if now.Sub(*last) < repeatAfter || !n.groups.AllowN(now, 1) {
		return false
	}
	*last = now
	return true
}

func (n *notices) sayOnce(last *time.Time, level zapcore.Level, message string) {
	if n.due(last) {
		n.say(level, message)
	}
}

func (n *notices) nearLimit(a *account, used usage) {
	if !n.due(&a.said[noticeNearLimit]) {
		return
	}
	fields := []zap.Field{zap.String("group", a.name), zap.Stringer("mode", a.limits.Mode), zap.Int64("bytes", used.Bytes), zap.Int64("keys", used.Keys)}
	if a.limits.MaxBytes != keyspace.NoLimit {
		fields = append(fields, zap.Int64("max_bytes", a.limits.MaxBytes))
	}
	if a.limits.MaxKeys != keyspace.NoLimit {
		fields = append(fields, zap.Int64("max_keys", a.limits.MaxKeys))
	}
	n.say(zap.WarnLevel, "a group is nearing its limit", fields...)
}

func (n *notices) violation(a *account, r *Refusal, total uint64) {
	kind, message := noticeRejected, "refused a write"
	if a.limits.Mode == keyspace.Warn {
		kind, message = noticeWarned, "hard mode would have refused a write"
	}
	if n.due(&a.said[kind]) {
		n.say(zap.WarnLevel, message, zap.String("group", a.name), zap.String("limit", r.Setting), zap.Uint64("total", total), zap.NamedError("refusal", r))
	}
}
