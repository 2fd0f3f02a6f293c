package enforce

import (
	"context"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// Brake is how full etcd is.
type Brake = brake.State

// Cause is why the brake holds a write back.
type Cause = brake.Cause

// Brake returns how full etcd was at the last sample.
func (e *Enforcer) Brake() (b Brake) {
	e.with(func(j *judge.Judge) { b = j.Brake().State() })
	return b
}

// HeldBack returns why the brake would hold back a put of key now, or nil.
func (e *Enforcer) HeldBack(key []byte) (c *Cause) {
	e.with(func(j *judge.Judge) {
		entry, _ := j.Ledger().Index().Get(key)
		c = j.Brake().Explain(key, entry.Size)
	})
	return c
}

// SetDatabase puts the brake's settings in force.
func (e *Enforcer) SetDatabase(d keyspace.Database) {
	e.with(func(j *judge.Judge) {
		if p := j.Policy(); p.Database != d {
			p.Database = d
			j.SetPolicy(p, nil)
		}
	})
}

// Resample samples etcd's members now.
func (e *Enforcer) Resample(ctx context.Context) {
	if e.sample == nil {
		return
	}
	// One at a time, or an older sample could be recorded after a newer.
	select {
	case e.sampling <- struct{}{}:
		defer func() { <-e.sampling }()
	case <-ctx.Done():
		return
	}
	if db := e.sample(ctx); ctx.Err() == nil {
		e.with(func(j *judge.Judge) {
			j.Sampled(db)
			e.activity.Sampled(db, j.Brake().State().Tight, j.Policy().Brake().Mode)
			e.activity.Unkept(j.Brake().Unkept())
		})
	}
}

func (e *Enforcer) sampleWhenWanted(ctx context.Context) {
	for ctx.Err() == nil {
		var wanted bool
		var again time.Time
		if e.with(func(j *judge.Judge) { wanted = j.WantsSample() }); wanted {
			e.Resample(ctx)
			again = time.Now().Add(tickEvery) // the next tick may come just too soon
		}
		nap.Until(ctx, e.sampleWanted, again)
	}
}
