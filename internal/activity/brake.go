package activity

import (
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// brakeNotices is what the log last said about the brake.
type brakeNotices struct {
	mode                             keyspace.Mode
	unkept                           map[string]bool
	tight, blind                     bool
	saidTight, saidBlind, saidLeases time.Time
}

// Sampled records a sample of etcd's members.
func (r *Recorder) Sampled(db accounting.Database, tight bool, mode keyspace.Mode) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m, known := db.Largest(); known && !m.Old {
		r.week.File.record(Point{At: uint32(time.Now().Unix()), Bytes: m.Size, Peak: m.Size, History: m.InUse})
	}
	b := &r.brake
	b.mode = mode
	switch {
	case db.Err == nil:
	case mode == keyspace.Hard:
		if r.due(&b.saidBlind) {
			r.say(zap.ErrorLevel, "database.mode is hard, but the brake cannot protect etcd without its size and quota", zap.Error(db.Err))
		}
	case !b.blind:
		r.say(zap.InfoLevel, "etcd's size or quota cannot be read", zap.Error(db.Err))
	}
	b.blind = db.Err != nil

	if tight == b.tight || tight && !r.due(&b.saidTight) {
		return
	}
	b.tight = tight
	m, _ := db.Fullest()
	fields := []zap.Field{
		zap.Stringer("mode", mode), zap.String("member", m.Name),
		zap.Int64("in_use_bytes", m.InUse), zap.Int64("file_bytes", m.Size), zap.Int64("quota_bytes", m.Quota),
	}
	if tight {
		r.say(zap.WarnLevel, "etcd is nearly full", fields...)
	} else if db.Err == nil {
		r.say(zap.InfoLevel, "etcd has room again", fields...)
	}
}

// Unkept records the groups whose min_bytes the brake does not keep now.
func (r *Recorder) Unkept(groups []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b, now := &r.brake, make(map[string]bool, len(groups))
	for _, name := range groups {
		if now[name] = true; !b.unkept[name] {
			r.say(zap.WarnLevel, "a group's min_bytes is not kept", groupField(name), zap.String("cause", keyspace.WhyUnkept(b.mode == keyspace.Hard, b.blind)))
		}
	}
	b.unkept = now
}

// Paced records a write that the brake paced, or would have in hard mode.
func (r *Recorder) Paced(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.group([]byte(name), time.Now())
	if g.Paced++; r.due(&g.saidPaced) {
		r.say(zap.WarnLevel, r.brake.pacing("a group's writes"), groupField(name), zap.Uint64("total", g.Paced))
	}
}

// PacedLease is Paced for a lease grant.
func (r *Recorder) PacedLease() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.totals.PacedLeases++; r.due(&r.brake.saidLeases) {
		r.say(zap.WarnLevel, r.brake.pacing("lease grants"), zap.Uint64("total", r.totals.PacedLeases))
	}
}

func (b *brakeNotices) pacing(what string) string {
	if b.mode == keyspace.Hard {
		return "etcd is nearly full: pacing " + what
	}
	return "etcd is nearly full: hard mode would have paced " + what
}
