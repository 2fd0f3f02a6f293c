package enforce

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"
	"weak"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// This file tells the Recorder what has happened. Nothing here decides anything.

const (
	roundEvery  = time.Minute
	roundAtOnce = 256 // groups, before writes may have the lock
)

// observed is the part of an Enforcer that serves the Recorder.
type observed struct {
	remembered int64            // the last revision that an earlier run recorded; 0 for none
	growth     accounting.Usage // of all keys, by the revision that is being applied
	written    int64            // by the same
	matches    keyspace.Matches
	rules      *keyspace.Rules // that the Recorder was last shown
}

// Activity returns the counters, timelines and hot keys, to read.
func (e *Enforcer) Activity() *activity.Recorder { return e.activity }

// Remember takes over the timelines and counters of an earlier run. Call it
// before the follower runs.
func (e *Enforcer) Remember(saved activity.Saved) {
	revision := e.activity.Restore(saved)
	e.with(func(*judge.Judge) { e.observed.remembered = revision })
}

// observeRules must wait for the ledger to be built, since the stored rules are
// missing until then and would pass for new ones.
func (e *Enforcer) observeRules(rules *keyspace.Rules) {
	if rules != e.observed.rules {
		e.observed.rules = rules
		e.activity.Selects(time.Now(), rules.List())
	}
}

func (e *Enforcer) observeChange(now time.Time, c accounting.Change, old accounting.Entry, groups []keyspace.Match) {
	if c.Deleted {
		c.Size = 0
	}
	o := &e.observed
	o.growth, o.written = o.growth.Add(c.Usage().Sub(old.Usage())), o.written+c.Size
	var by *accounting.Client
	if e.judge.Built() { // what is replayed may have come through an earlier run
		by = new(e.judge.Writer())
	}
	e.activity.Wrote(now, c, old, groups, by)
}

func (e *Enforcer) observeRevision(now time.Time, revision int64, effects []judge.Effect) {
	o, ledger, built := &e.observed, e.judge.Ledger(), e.judge.Health().Built
	growth, written := o.growth, o.written
	o.growth, o.written = accounting.Usage{}, 0
	e.milestones.add(revision, written)
	// What is replayed after a restart is news only to an earlier run's figures.
	if !built && (o.remembered == 0 || revision <= o.remembered) {
		return
	}
	all := ledger.Contents().Holding
	e.activity.RevisedAll(now, revision, all.Sub(growth), all, written)
	for _, effect := range effects {
		after, _ := ledger.Holding(effect.Group)
		e.activity.Revised(now, effect.Group, effect.Before, after, effect.Written)
		if r := effect.Breach; r != nil {
			e.activity.Refused(activity.Refusal{At: now, Group: r.Group, Limit: r.Setting, Warned: true}, r, e.othersRefused(r))
		}
		if effect.Paced {
			e.activity.Paced(effect.Group)
		}
		if stateOf(effect.Before, effect.Limits) == OK && stateOf(effect.After, effect.Limits) != OK && built {
			e.activity.NearLimit(effect.Group, effect.Limits, effect.After)
		}
	}
}

// Delivered counts and logs a verdict that is a refusal. Call it only when a
// client gets it: a refused branch that etcd does not pick refuses nothing.
func (e *Enforcer) Delivered(verdict error) {
	if r, ok := errors.AsType[*Refusal](verdict); ok {
		if tell := e.onRefusal.Load(); tell != nil {
			(*tell)(r)
		}
		var others []string
		e.with(func(*judge.Judge) { others = e.othersRefused(r) })
		e.activity.Refused(activity.Refusal{At: time.Now(), Group: r.Group, Limit: r.Setting}, r, others)
	}
}

// othersRefused returns the further groups whose write r refuses: a tenant feels
// the limit of a rule around it, but that rule does not feel the tenant's.
func (e *Enforcer) othersRefused(r *Refusal) (others []string) {
	rules := e.judge.Policy().Rules
	for _, m := range rules.Match([]byte(r.Key), &e.observed.matches) {
		if name := string(m.Group); name != r.Group && !rules.Surrounds(name, r.Group) {
			others = append(others, name)
		}
	}
	return others
}

// rounds show the Recorder every group, at once when the ledger has been
// replaced, and otherwise for the sake of history that compaction has freed.
type rounds struct {
	wanted signal
	shown  weak.Pointer[accounting.Ledger] // under the Enforcer's lock, as is last
	last   time.Time
}

func (r *rounds) wantIfDue(ledger *accounting.Ledger) {
	if ledger != r.shown.Value() || time.Since(r.last) >= roundEvery {
		r.shown, r.last = weak.Make(ledger), time.Now()
		r.wanted.raise()
	}
}

func (e *Enforcer) makeRounds(ctx context.Context) {
	for nap.Until(ctx, e.rounds.wanted, time.Time{}) {
		var ledger *accounting.Ledger
		if e.with(func(*judge.Judge) { ledger = e.rounds.shown.Value() }); ledger != nil {
			e.makeRound(ledger)
		}
	}
}

func (e *Enforcer) makeRound(ledger *accounting.Ledger) {
	var names []string
	for name := range e.activity.Groups() {
		names = append(names, name)
	}
	names = slices.Grow(names, len(names)+64) // so that the lock is seldom held to allocate
	e.with(func(*judge.Judge) {
		for name := range ledger.Holdings() {
			names = append(names, name)
		}
	})
	slices.Sort(names)
	for some := range slices.Chunk(slices.Compact(names), roundAtOnce) {
		e.withWhole(func(j *judge.Judge) {
			now := time.Now()
			for _, name := range some {
				h, _ := j.Ledger().Holding(name)
				e.activity.Holds(now, name, h)
			}
		})
		runtime.Gosched()
	}
	e.withWhole(func(j *judge.Judge) {
		if j.Ledger() == ledger {
			e.activity.EndRound(time.Now(), ledger.Revision(), ledger.Contents().Holding)
		}
	})
}
