package enforce

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const tickEvery = 100 * time.Millisecond

// Source answers linearizable questions about etcd.
type Source interface {
	// Head returns a revision beside an error if etcd answered, but from another
	// history than the ledger's.
	Head(ctx context.Context) (int64, error)
	// Walk is a judge.Walk.
	Walk(ctx context.Context, start, end []byte, visit func(key []byte, entry accounting.Entry) bool) error
}

// Options configures an Enforcer.
type Options struct {
	Rules     *keyspace.Rules
	WatchOnly bool // there is no client port
	Replicas  int  // proxies in front of the same etcd; 0 if that is not known
	WhenStale StalePolicy
	Log       *zap.Logger // nil logs nothing
	// Sample asks etcd's members about their files. Without it there is no brake.
	Sample func(context.Context) accounting.Database
	Moving func() bool // whether the proxy may be changing etcd members; nil means never
}

// Enforcer admits writes against a ledger that a follower keeps up to date.
type Enforcer struct {
	activity     *activity.Recorder
	loads        activity.Loads
	policy       atomic.Pointer[keyspace.Policy] // the judge's, to read without the lock
	watchers     watchers
	replays      replays
	life         context.Context // ends when Run returns
	stop         context.CancelFunc
	headWanted   signal
	sampleWanted signal
	rounds       rounds
	sample       func(context.Context) accounting.Database
	sampling     chan struct{} // full while a sample is under way
	moving       func() bool
	onRefusal    atomic.Pointer[func(*Refusal)]
	// regrouping is held while keys are counted apart from the judge, so that the
	// rules and labels that they are counted under stay in force. It goes before mu.
	regrouping sync.Mutex

	mu         sync.Mutex
	whole      sync.Cond // tells of the end of a revision that was applied in parts
	judge      *judge.Judge
	source     Source // nil until Run
	observed   observed
	milestones milestones
	stale      bool // as last logged
	sleepers   map[*judge.Ticket]signal
	standing   map[*judge.Call]signal
	progress   chan struct{} // closed when the ledger may have caught up; nil if nobody waits
}

// signal wakes one goroutine, now or when it next waits.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// New returns an Enforcer whose ledger is empty and stale.
func New(o Options) *Enforcer {
	e := &Enforcer{
		activity:     activity.NewRecorder(o.Log),
		moving:       o.Moving,
		headWanted:   make(signal, 1),
		sampleWanted: make(signal, 1),
		rounds:       rounds{wanted: make(signal, 1)},
		sample:       o.Sample,
		sampling:     make(chan struct{}, 1),
		judge:        judge.New(o.Rules, time.Now()),
		stale:        true,
		standing:     map[*judge.Call]signal{},
		sleepers:     map[*judge.Ticket]signal{},
	}
	e.whole.L = &e.mu
	e.watchers.open, e.replays.turns = map[*Watcher]struct{}{}, map[string]chan struct{}{}
	e.life, e.stop = context.WithCancel(context.Background())
	e.with(func(j *judge.Judge) { j.SetPolicy(keyspace.Policy{Rules: o.Rules, WatchOnly: o.WatchOnly}, nil) })
	e.SetReplicas(o.Replicas)
	e.SetStalePolicy(o.WhenStale)
	return e
}

// Run keeps track of etcd's revision and size, and tidies up, until ctx ends.
func (e *Enforcer) Run(ctx context.Context, source Source) {
	e.with(func(*judge.Judge) { e.source = source })
	defer e.stop()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { e.activity.Run(ctx, e.exists) })
	wg.Go(func() { e.makeRounds(ctx) })
	wg.Go(func() { e.sampleWhenWanted(ctx) })
	wg.Go(func() { e.sweepLoads(ctx) })
	wg.Go(func() { e.readHeads(ctx, source) })

	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			e.with(e.tick)
		}
	}
}

// tick wakes the goroutines that have work. If each looked for itself, their
// wake-ups would be most of what an idle proxy costs.
func (e *Enforcer) tick(j *judge.Judge) {
	if j.Tick(); j.WantsSample() {
		e.sampleWanted.raise()
	}
	if !j.Stale() {
		e.activity.Watching(time.Now())
		e.observeRules(j.Policy().Rules)
		e.rounds.wantIfDue(j.Ledger())
	}
}

// with runs one exchange with the judge, and carries out what it then asks for.
func (e *Enforcer) with(exchange func(*judge.Judge)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.exchange(exchange)
}

// withWhole is with, at a moment when the ledger holds whole revisions.
func (e *Enforcer) withWhole(exchange func(*judge.Judge)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.judge.MidRevision() {
		e.whole.Wait()
	}
	e.exchange(exchange)
}

func (e *Enforcer) exchange(exchange func(*judge.Judge)) {
	e.judge.SetTime(time.Now())
	exchange(e.judge)
	ready := e.judge.Ready()
	for _, t := range ready.Woken {
		e.sleepers[t].raise()
	}
	for _, c := range ready.Seated {
		e.standing[c].raise()
	}
	if ready.NewPolicy {
		e.policy.Store(new(e.judge.Policy()))
	}
	if ready.Upheaval {
		for _, sleeper := range e.sleepers {
			sleeper.raise()
		}
	}
	if (ready.Progressed || ready.Upheaval) && e.progress != nil {
		close(e.progress)
		e.progress = nil
	}
	if ready.WantsHead {
		e.headWanted.raise()
	}
	if e.stale != e.judge.Stale() {
		e.stale = !e.stale
		e.logFreshness()
	}
}
