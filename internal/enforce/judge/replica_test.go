package judge_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// world is an etcd, its proxies and a clock. Nothing in it moves by itself.
type world struct {
	testing.TB
	etcd     *etcd
	now      time.Time
	replicas []*replica
}

func newWorld(t testing.TB) *world {
	return &world{TB: t, etcd: newEtcd(), now: time.Unix(1e9, 0)}
}

// replica drives one judge, a step at a time. Like the real driver, it decides a
// waiting write again only when the judge says so, which exposes a lost wake-up.
type replica struct {
	*world
	judge     *judge.Judge
	shown     int64 // the revision that the watch has delivered
	following bool
	whenStale judge.StalePolicy
	wantsHead bool
	askedAt   time.Time
	waiting   []*call
	breaches  []*judge.Refusal
}

// call is one write on its way.
type call struct {
	txn
	*judge.Ticket
	via      *replica
	need     judge.Need
	awake    bool
	revision int64 // etcd's, once it has run the call
	put      bool  // the branch that ran has a put
	ran      []op  // that branch
	inquired bool  // etcd was asked about its keys
}

func (w *world) addReplica(p keyspace.Policy) *replica {
	r := &replica{world: w, whenStale: judge.Allow}
	w.replicas = append(w.replicas, r)
	r.start(p, nil)
	return r
}

// start starts the proxy anew.
func (r *replica) start(p keyspace.Policy, checkpoint *accounting.State) {
	r.restore(p, checkpoint)
	r.scan()
	r.follow()
	r.readHead()
}

func (r *replica) restore(p keyspace.Policy, checkpoint *accounting.State) {
	r.judge, r.waiting, r.following = judge.New(p.Rules, r.now), nil, false
	r.setPolicy(p)
	r.tell(func(j *judge.Judge) { j.SetReplicas(1); j.SetStalePolicy(r.whenStale) })
	if checkpoint != nil {
		r.tell(func(j *judge.Judge) {
			j.Restore(*checkpoint, accounting.NewLedger(p.Rules, checkpoint.Index, checkpoint.Revision))
		})
	}
}

func (r *replica) tell(event func(*judge.Judge)) {
	r.judge.SetTime(r.now)
	event(r.judge)
	r.judge.CheckInvariants()
	ready := r.judge.Ready()
	r.wantsHead = r.wantsHead || ready.WantsHead
	for _, c := range r.waiting {
		c.awake = c.awake || ready.Upheaval || c.need == judge.CatchUp && ready.Progressed ||
			c.need == judge.Turn && (slices.Contains(ready.Woken, c.Ticket) || !c.Until.IsZero() && !r.now.Before(c.Until))
	}
}

func (r *replica) setStalePolicy(p judge.StalePolicy) {
	r.whenStale = p
	r.tell(func(j *judge.Judge) { j.SetStalePolicy(p) })
}

func (r *replica) setPolicy(p keyspace.Policy) {
	r.tell(func(j *judge.Judge) {
		var regrouped *accounting.Ledger
		if !p.Rules.SameGroups(j.Policy().Rules) {
			regrouped = accounting.NewLedger(p.Rules, accounting.NewIndex(), 0)
		}
		j.SetPolicy(p, regrouped)
	})
}

func (v version) entry() accounting.Entry {
	return accounting.Entry{Size: v.size, ModRevision: v.revision, Terminating: v.terminating}
}

func (r *replica) scan() {
	index := accounting.NewIndex()
	for key, v := range r.etcd.now() {
		index.Set([]byte(key), v.entry())
	}
	r.shown = r.etcd.head()
	r.tell(func(j *judge.Judge) {
		next := accounting.NewLedger(j.Policy().Rules, index, r.shown)
		j.Replace(next, judge.NeedFloors(next, j.Policy()))
	})
}

func (r *replica) follow() {
	r.following = true
	r.tell((*judge.Judge).Following)
}

func (r *replica) interrupt(cause error) {
	r.following = false
	r.tell(func(j *judge.Judge) { j.Interrupted(cause) })
}

// show delivers the next revision, if there is one, and calls midway after each change.
func (r *replica) show(midway func()) (shown bool) {
	if !r.following || r.shown == r.etcd.head() {
		return false
	}
	r.shown++
	for _, e := range r.etcd.events[r.shown] {
		r.tell(func(j *judge.Judge) {
			j.Apply(accounting.Change{Key: []byte(e.key), Entry: e.entry(), Deleted: e.size == 0, Leased: e.leased, Object: e.object})
		})
		midway()
	}
	r.tell(func(j *judge.Judge) {
		for _, effect := range j.EndRevision(r.shown) {
			if effect.Breach != nil {
				r.breaches = append(r.breaches, effect.Breach)
			}
		}
	})
	return true
}

// askHead begins a read of etcd's revision, and returns what ends it.
func (r *replica) askHead() (answer func(error)) {
	r.wantsHead, r.askedAt = false, r.now
	r.tell((*judge.Judge).AskingHead)
	head := r.etcd.head()
	return func(err error) { r.tell(func(j *judge.Judge) { j.Head(head, err) }) }
}

func (r *replica) readHead() { r.askHead()(nil) }

// headDue reports whether the real driver would read the head now.
func (r *replica) headDue() bool {
	idle := r.now.Sub(r.askedAt)
	return r.wantsHead || idle >= time.Second || idle > 0 && r.judge.Stale()
}

func (r *replica) submit(t txn) *call {
	write := &judge.Op{Kind: judge.Txn, Blocking: t.blocking, Then: encode(t.branches[0]), Else: encode(t.branches[1])}
	for _, key := range slices.Sorted(maps.Keys(t.guards)) {
		write.Guards = append(write.Guards, judge.Guard{Key: []byte(key), ModRevision: t.guards[key]})
	}
	ticket, err := judge.NewTicket(write)
	if err != nil {
		r.Fatal(err)
	}
	return r.enter(t, ticket)
}

func (r *replica) enter(t txn, ticket *judge.Ticket) *call {
	c := &call{txn: t, Ticket: ticket, via: r, awake: true}
	r.waiting = append(r.waiting, c)
	r.tell(func(j *judge.Judge) { j.Submit(ticket) })
	return c
}

func encode(ops []op) (encoded []judge.Op) {
	for _, o := range ops {
		switch {
		case o.sides != nil:
			encoded = append(encoded, judge.Op{Kind: judge.Txn, Then: encode(o.sides[0]), Else: encode(o.sides[1])})
		case o.keepsValue:
			encoded = append(encoded, judge.Op{Kind: judge.Put, Key: []byte(o.key), KeepValue: true})
		case o.terminating:
			const start = `{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"},"pad":"`
			value := start + strings.Repeat("x", int(o.size)-len(o.key)-len(start)-2) + `"}`
			encoded = append(encoded, judge.Op{Kind: judge.Put, Key: []byte(o.key), Value: []byte(value)})
		case o.object:
			value := append([]byte("k8s\x00"), make([]byte, int(o.size)-len(o.key)-4)...)
			encoded = append(encoded, judge.Op{Kind: judge.Put, Key: []byte(o.key), Value: value, Leased: o.leased})
		case o.size > 0:
			encoded = append(encoded, judge.Op{Kind: judge.Put, Key: []byte(o.key), Value: make([]byte, int(o.size)-len(o.key)), Leased: o.leased})
		default:
			encoded = append(encoded, judge.Op{Kind: judge.Delete, Key: []byte(o.key), End: []byte(o.end)})
		}
	}
	return encoded
}

// advance meets the need of a call that is awake, or else decides it. It reports
// whether the call has its verdict.
func (c *call) advance() (decided bool) {
	switch c.need {
	case judge.Authorization:
		c.Authorized = true
	case judge.Locate:
		c.Locate()
	case judge.Sizes:
		c.inquired = true
		c.LookUp(c.via.walk)
	default:
		c.via.tell(func(j *judge.Judge) {
			c.need = j.Decide(c.Ticket)
			c.awake = c.need != judge.Turn && c.need != judge.CatchUp
		})
		if c.need == judge.Nothing {
			c.leave()
		}
		return c.need == judge.Nothing
	}
	c.need = judge.Nothing
	return false
}

func (r *replica) walk(start, end []byte, visit func([]byte, accounting.Entry) bool) error {
	now := r.etcd.now()
	for _, key := range slices.Sorted(maps.Keys(now)) {
		if key >= string(start) && (end == nil || key < string(end)) && !visit([]byte(key), now[key].entry()) {
			break
		}
	}
	return nil
}

func (c *call) leave() {
	c.via.waiting = slices.DeleteFunc(c.via.waiting, func(other *call) bool { return other == c })
}

func (c *call) verdicts() [2]error { return [2]error{c.Then, c.Else} }

// run has etcd run the call. A branch that was refused has been replaced by a read.
func (c *call) run(side func() int) {
	e := c.via.etcd
	if i := e.pick(c.txn); c.verdicts()[i] == nil {
		e.commit(c.branches[i], side)
		c.ran, c.put = c.branches[i], len(putsOf(c.branches[i])) > 0
	}
	c.revision = e.head()
}

func (c *call) reply() {
	c.via.tell(func(j *judge.Judge) {
		if j.Deleted(encode(c.ran), c.revision); c.put {
			j.Committed(c.Ticket, c.revision)
		} else {
			j.Release(c.Ticket)
		}
	})
}

func (c *call) loseReply() { c.via.tell(func(j *judge.Judge) { j.Unknown(c.Ticket) }) }

func (w *world) pass(d time.Duration) {
	w.now = w.now.Add(d)
	for _, r := range w.replicas {
		r.tell((*judge.Judge).Tick)
	}
}
