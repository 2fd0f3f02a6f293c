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

// Brake returns how full etcd was at the last sample.
func (e *Enforcer) Brake() (b Brake) {
	e.with(func(j *judge.Judge) { b = j.Brake() })
	return b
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
			e.activity.Sampled(db, j.Brake().Tight, j.Policy().Brake().Mode)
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
