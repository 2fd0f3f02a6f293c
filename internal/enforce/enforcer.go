package enforce

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

type usage = accounting.Usage

// Source answers linearizable questions about etcd.
type Source interface {
	// Head returns a revision beside an error if etcd answered, but from another
	// history than the ledger's.
	Head(ctx context.Context) (int64, error)
	Stat(ctx context.Context, key []byte) (accounting.Entry, bool, error)
}

// Options configures an Enforcer.
type Options struct {
	Rules           *keyspace.Rules
	Replicas        int         // proxies in front of the same etcd; 0 means 1
	RejectWhenStale bool        // false lets growth through
	Log             *zap.Logger // nil logs nothing
}

// Enforcer admits writes against a ledger that a follower keeps up to date.
type Enforcer struct {
	notices *notices
	arrived atomic.Uint64 // numbers the writes, which is their order in every queue
	asked   chan struct{} // tells Run that someone waits to catch up

	// rebuilding is held, before mu, while a new ledger is being counted.
	rebuilding sync.Mutex
	// whole is held, between the two, to apply revisions or to read the ledger at one.
	whole sync.Mutex

	mu              sync.Mutex
	source          Source // nil until Run
	ledger          *accounting.Ledger
	loaded          bool // the ledger came from a scan or a checkpoint
	policy          keyspace.Policy
	replicas        int
	rejectWhenStale bool
	matches         keyspace.Matches

	// epoch rises with every change of policy or ledger. An account brings its
	// limits and floor up to date when it is next used, before its usage moves.
	epoch    uint64
	accounts map[string]*account
	floors   map[string]accounting.Floor
	// live is false until the follower first speaks. Before that the stored
	// rules may be missing, and floors set under the wrong limits would be lost.
	live bool

	held     map[string]*heldKey
	unnamed  []*put    // reserved puts whose key etcd completes
	awaiting []*Ticket // committed, by revision
	expiring []*Ticket // doubtful or blocking, by the end of their grace
	reserved int
	waiting  int
	// upheaval is closed and replaced when every waiter must be judged again.
	upheaval chan struct{}

	freshness
	staleAllowed, staleRejected uint64

	hot     hotKeys
	touched []*account // by the revision being applied
	// midRevision is set while the ledger holds only part of its next revision.
	midRevision bool
}

// New returns an Enforcer whose ledger is empty and stale.
func New(o Options) *Enforcer {
	return &Enforcer{
		notices:         newNotices(o.Log),
		asked:           make(chan struct{}, 1),
		ledger:          accounting.NewLedger(o.Rules, accounting.NewIndex(), 0),
		policy:          keyspace.Policy{Rules: o.Rules},
		replicas:        max(o.Replicas, 1),
		rejectWhenStale: o.RejectWhenStale,
		epoch:           1,
		accounts:        map[string]*account{},
		floors:          map[string]accounting.Floor{},
		held:            map[string]*heldKey{},
		upheaval:        make(chan struct{}),
		freshness:       freshness{staleSince: time.Now(), cause: errNotBuilt},
	}
}

// Run keeps track of etcd's revision and tidies up, until ctx ends.
func (e *Enforcer) Run(ctx context.Context, source Source) {
	e.mu.Lock()
	e.source = source
	e.mu.Unlock()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { e.notices.run(ctx) })
	wg.Go(func() { e.askHeads(ctx, source) })

	check, sweep := time.NewTicker(checkEvery), time.NewTicker(sweepEvery)
	defer check.Stop()
	defer sweep.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-check.C:
			e.mu.Lock()
			e.expireRounds(time.Now())
			e.dropOutdated(time.Now())
			e.mu.Unlock()
		case <-sweep.C:
			e.sweepAccounts()
		}
	}
}

// rejudge wakes every waiting write.
func (e *Enforcer) rejudge() {
	close(e.upheaval)
	e.upheaval = make(chan struct{})
}
