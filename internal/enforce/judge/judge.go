package judge

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

type usage = accounting.Usage

// Judge admits writes against a ledger. It is not safe for concurrent use.
type Judge struct {
	now       time.Time
	policy    keyspace.Policy
	replicas  int // as configured; 0 if not
	company   company
	whenStale StalePolicy

	ledger *accounting.Ledger
	loaded bool // the ledger came from a scan or a checkpoint
	// live is false until the follower first speaks. Before that the stored
	// rules may be missing, and floors set under the wrong limits would be lost.
	live        bool
	midRevision bool       // the ledger holds only part of its next revision
	touched     []*account // by that revision
	freshness
	estimate estimate
	brake    *brake.Brake
	watched  brake.Write // see warnOfBrake

	// epoch rises with every change of policy or ledger. An account brings its
	// limits and floor up to date when it is next used, before its usage moves.
	epoch    uint64
	accounts map[string]*account
	floors   map[string]accounting.Floor
	debts    map[string]debt // by keyspace.Shift.Part

	arrived  uint64 // numbers the tickets, which is their order in every queue
	holds    int    // tickets that are admitted and not released
	keys     map[string]*heldKey
	unnamed  []*put    // admitted puts whose key etcd completes
	awaiting []*Ticket // committed, by revision
	expiring []*Ticket // admitted, with no revision to wait for yet

	inquirers map[*Ticket]struct{} // not yet admitted, and have needed Sizes

	unseated  map[*Call]struct{} // the calls that wait for a seat
	tuner     tuner
	surrounds map[[2]string]bool // remembers Rules.Surrounds, by the names of two rules

	ready   Ready
	matches keyspace.Matches
	effects []Effect
	writer  accounting.Client // see Writer

	sighting sighting
}

// Ready is what the judge asks of its caller.
type Ready struct {
	Woken      []*Ticket // decide these again, if they wait for their Turn
	Upheaval   bool      // decide every waiting write again
	Progressed bool      // decide those again that wait to CatchUp
	Seated     []*Call   // these have their seats now
	NewPolicy  bool
	WantsHead  bool // read etcd's revision soon: AskingHead, then Head
}

// New returns a Judge whose ledger is empty and stale.
func New(rules *keyspace.Rules, now time.Time) *Judge {
	j := &Judge{
		now:       now,
		policy:    keyspace.Policy{Rules: rules},
		ledger:    accounting.NewLedger(rules, accounting.NewIndex(), 0),
		freshness: freshness{staleSince: now, cause: errNotBuilt},
		epoch:     1,
		accounts:  map[string]*account{},
		floors:    map[string]accounting.Floor{},
		debts:     map[string]debt{},
		unseated:  map[*Call]struct{}{},
		surrounds: map[[2]string]bool{},
		inquirers: map[*Ticket]struct{}{},
		keys:      map[string]*heldKey{},
	}
	j.brake = brake.New(j.ledger, now)
	return j
}

// Ready returns what has come up since it was last called. The result is valid
// until the judge is next told of something.
func (j *Judge) Ready() Ready {
	if checksInvariants {
		j.checkInvariants()
	}
	ready := j.ready
	j.ready = Ready{Woken: ready.Woken[:0], Seated: ready.Seated[:0]}
	return ready
}

// SetTime tells the time. It must not go back.
func (j *Judge) SetTime(now time.Time) { j.now, j.brake.Now = now, now }

// Tick ends what has run out of time. Call it several times a second.
func (j *Judge) Tick() {
	j.expireReads()
	j.dropOutdated()
	j.ageEstimate()
	j.tune()
	j.sweepAccounts()
	j.ready.Upheaval = j.brake.Tick() || j.ready.Upheaval
}

// Ledger returns the ledger, to read or to clone.
func (j *Judge) Ledger() *accounting.Ledger { return j.ledger }

// Policy returns the rules and overrides in force.
func (j *Judge) Policy() keyspace.Policy { return j.policy }

// SetPolicy puts p in force. If its rules make other groups than the last,
// regrouped must be a ledger that was counted under them, at any revision.
func (j *Judge) SetPolicy(p keyspace.Policy, regrouped *accounting.Ledger) {
	j.policy = p
	if regrouped != nil {
		regrouped.Adopt(j.ledger.Index(), j.ledger.Revision())
		regrouped.Inherit(j.ledger.History())
		j.ledger = regrouped
	}
	j.newEpoch()
}

// SetReplicas says how many proxies share the etcd, or with 0 leaves that to the watch.
func (j *Judge) SetReplicas(n int) {
	j.replicas, j.ready.Upheaval = n, true
	j.brake.Replicas = int64(max(n, 1))
}

// newEpoch follows a change of the policy or of the whole ledger.
func (j *Judge) newEpoch() {
	j.epoch++
	j.brake.Configure(j.policy, j.ledger)
	// Other accounts catch up when next used. One with a floor must see every
	// policy, or it would miss a spell in warn mode or under a higher limit.
	for name := range j.floors {
		j.account([]byte(name))
	}
	for _, k := range j.keys {
		k.leaveGroups()
		j.joinGroups(k, []byte(k.name))
	}
	j.reviseEstimate()
	j.reseat()
	j.ready.Upheaval, j.ready.NewPolicy = true, true
}
